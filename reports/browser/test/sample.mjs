// The report of tests/programs/reports/sample.c, as a reader uses it.

import assert from 'node:assert/strict';
import { browse, find } from './browser.mjs';

await browse(async (page, requests) => {
  const current = () => page.locator('.line.current .number').textContent();
  /** The count, branches and mark of a line. @param {number} number */
  const gutter = (number) => page.locator('.line').nth(number - 1).locator('> span').allTextContents();

  assert.equal(await page.locator('h1').textContent(), String.raw`./sample 'it'\''s' '<i>'`);
  assert.deepEqual(requests.map((url) => url.split('/').at(-1)).sort(), ['index.html', 'index.js', 'report.css', 'report.js']);

  const modules = page.locator('.panel', { has: page.getByRole('heading', { name: 'Modules' }) });
  const names = () => modules.locator('td.name a').allTextContents();
  await modules.getByRole('button', { name: 'Module' }).click();
  const sorted = await names();
  assert.ok(sorted.length > 2);
  assert.deepEqual(sorted, [...sorted].sort());
  await page.keyboard.press('Enter');
  assert.deepEqual(await names(), [...sorted].reverse());

  await find(page, 'never_call');
  assert.equal(await current(), '11');
  assert.deepEqual(await gutter(6), []);
  assert.deepEqual(await gutter(8), ['10', '', '✓']);
  assert.deepEqual(await gutter(12), ['0', '', '✗']);
  assert.deepEqual(await gutter(17), ['8', '2/2', '✓']);
  assert.deepEqual(await gutter(19), ['1', '1/2', '◐']);
  assert.match(await page.locator('.line code').nth(1).innerText(), /^\/\/ <\/script><img src=x/);
  assert.deepEqual(await page.locator('.line').nth(7).locator('.t-keyword').allTextContents(), ['return']);

  for (const [key, line] of [['n', '19'], ['n', '20'], ['n', '11'], ['p', '20'], ['j', '21'], ['k', '15']]) {
    await page.keyboard.press(key);
    assert.equal(await current(), line);
  }
  await page.locator('.line .number').nth(18).click();
  await page.getByText('jump taken 1, not taken 0').waitFor();
  assert.match(page.url(), /sample\.c:19$/);
  await page.reload();
  assert.equal(await current(), '19');

  await page.keyboard.press('i');
  await page.locator('.drawer .instruction.partial', { hasText: 'never fell through' }).waitFor();
  await page.locator('.line code').nth(7).click();
  await page.locator('.drawer .instruction.hit', { hasText: /^10✓0x[0-9a-f]+imul +eax, eax$/ }).waitFor();
  assert.deepEqual(await page.locator('.runners li').allTextContents(), ['sample in command7', '=<img src=x>\x1bc in command3']);
  await page.keyboard.press('ArrowDown');
  await page.locator('.drawer .instruction', { hasText: 'ret' }).waitFor();
  assert.equal(await page.locator('img').count(), 0);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: 'dark' });
  assert.notEqual(await background(), light);
  await page.keyboard.press('t');
  assert.equal(await background(), light);

  await page.keyboard.press('u');
  await page.getByRole('table').getByRole('link', { name: 'sample.c' }).waitFor();

  await page.getByRole('link', { name: 'Processes' }).click();
  await page.locator('summary', { hasText: '=<img src=x>' }).click();
  assert.equal(await page.locator('img, i').count(), 0);
  await page.locator('details[open]').getByRole('link', { name: /\/sample$/ }).click();
  assert.equal(await page.getByRole('row', { name: /^square/ }).getByRole('cell').nth(1).textContent(), '10');

  // The C library's start-up code has symbols, but no lines.
  await page.getByRole('link', { name: '_start', exact: true }).click();
  assert.match(await page.locator('.instruction.current').textContent() ?? '', /^1✓0x[0-9a-f]+xor +ebp, ebp/);

  await page.goto(page.url().replace(/#.*/, '#source/<b>gone'));
  assert.equal(await page.getByRole('alert').textContent(), 'This report has no source/<b>gone.');
});
