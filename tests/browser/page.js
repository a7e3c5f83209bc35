// What a person does and sees on the dashboard.

export const headline = (page, name) => page.getByRole('heading', { name }).waitFor();
export const press = (scope, name) => scope.getByRole('button', { name, exact: true }).click();
export const region = (scope, name) => scope.getByRole('region', { name, exact: true });
export const dialog = (page, name) => page.getByRole('dialog', { name, exact: true });
export const notices = (page) => page.locator('#toast p').allInnerTexts();
export const tiles = (page) => page.locator('#states strong').allTextContents();
export const failureLine = (page, hasText) => region(page, 'Failures').getByRole('row').filter({ hasText });
export const listedIds = (page) => page.locator('#rows-body td:first-child').allTextContents();

/** The first page's lines, each as its name and state. */
export const lines = (page) => page.locator('#home-body tr').evaluateAll((rows) => rows.map(({ cells }) => `${cells[0].textContent}: ${cells[1].textContent}`));

export async function openRow(page, id) {
  await press(page, `Open row ${id}`);
  const detail = dialog(page, `Row ${id}`);
  await region(detail, 'Body').waitFor();
  return detail;
}

export async function search(page, text) {
  await page.getByRole('searchbox').fill(text);
  await press(page, 'Search');
}

export async function signIn(page, token) {
  await page.getByLabel('Token').fill(token);
  await page.keyboard.press('Enter');
}
