// Opens the report that the command line names in the Chromium on PATH, from file://.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { pathToFileURL } from 'node:url';
import { chromium } from 'playwright-core';

/**
 * Fails if the page raises or logs an error, or asks for anything outside its folder.
 * @param {(page: import('playwright-core').Page, requests: string[]) => Promise<void>} steps
 */
export async function browse(steps) {
  const address = pathToFileURL(process.argv[2]).href;
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
  const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 720 }, colorScheme: 'light' });
    page.setDefaultTimeout(120_000);
    const [errors, requests] = /** @type {string[][]} */ ([[], []]);
    page.on('pageerror', (error) => errors.push(error.message));
    page.on('console', (message) => message.type() === 'error' && errors.push(message.text()));
    page.on('request', (request) => requests.push(request.url()));
    await page.goto(address);
    await steps(page, requests).finally(() => assert.deepEqual(errors, []));
    assert.deepEqual(requests.filter((url) => !url.startsWith(new URL('.', address).href)), []);
  } finally {
    await browser.close();
  }
}

/** Opens the best match of a search, by keyboard. @param {import('playwright-core').Page} page @param {string} words */
export async function find(page, words) {
  await page.keyboard.press('/');
  await page.keyboard.insertText(words);
  await page.keyboard.press('Enter');
}
