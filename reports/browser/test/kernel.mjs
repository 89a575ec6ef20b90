// The report of `ls -l /`: the kernel's source can be read, with the lines that ls made it run.

import assert from 'node:assert/strict';
import { browse, find } from './browser.mjs';

await browse(async (page, requests) => {
  await page.locator('.treemap a[href="#source/linux/fs/"]').waitFor();
  await find(page, 'filldir64');
  assert.match(await page.locator('.line.current').innerText(), /static \w+ filldir64\(/);
  await page.keyboard.press('j');
  assert.match(await page.locator('.line.current').innerText(), /[1-9]\d*\s+✓\s+\{/);
  assert.match(page.url(), /#source\/linux\/fs\/readdir\.c:\d+$/);
  assert.ok(await page.locator('.line.current').evaluate((line) => line.getBoundingClientRect().bottom < innerHeight));
  assert.equal(await page.locator('.outline a.missed', { hasText: /^✗fillonedir$/ }).count(), 1);
  assert.equal(requests.filter((url) => url.includes('/file-')).length, 1);
});
