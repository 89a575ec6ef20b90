// Two runs of a copy of the sample that has a byte order mark, CRLF and Latin-1, and was edited after its
// build. Only the second run calls never_called.

import assert from 'node:assert/strict';
import { browse } from './browser.mjs';

await browse(async (page) => {
  const differences = page.locator('.panel', { hasText: '4 lines ran only in 2, and 0 only in 1' });
  await differences.getByRole('link', { name: /sample\.c$/ }).click();
  await page.getByText('This file has changed since it was compiled').waitFor();
  assert.deepEqual(await page.locator('.line.gained .number').allTextContents(), ['11', '12', '13', '20']);
  await page.keyboard.press('d');
  await page.keyboard.press('d');
  assert.equal(await page.locator('.line.current').textContent(), '201+        sum = never_called(sum);');
  assert.equal(await page.locator('.line code').first().textContent(), '// größe');
});
