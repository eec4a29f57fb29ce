// Runs each line of stdin as the body of an async function of `page`, and prints its result as JSON.

import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const AsyncFunction = (async () => {}).constructor;
const browser = await chromium.launch({ executablePath: process.argv[2] });
const page = await browser.newPage();
const faults = [];
page.on("pageerror", (error) => faults.push(String(error)));
for await (const line of createInterface({ input: process.stdin })) {
  const value = await AsyncFunction("page", line)(page).catch(async (error) => {
    faults.push(String(error), await page.innerText("body"));
  });
  console.log(JSON.stringify({ value, faults }));
}
await browser.close();
