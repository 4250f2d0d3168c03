// The files of a drop, with those inside dropped folders.

export const MOST_FILES = 1000;

/** Give { name, file } for each, and stop one past the limit. Call it while the event lasts. */
export async function filesOf(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.some((entry) => entry.isDirectory)) return named(transfer.files);
  const found = [];
  for await (const entry of walk(entries)) {
    const file = await new Promise((resolve) => entry.file(resolve, () => resolve(null)));
    if (found.push({ name: entry.fullPath.slice(1), file }) > MOST_FILES) break;
  }
  return found.sort((a, b) => a.name.localeCompare(b.name));
}

export const named = (files) => [...files].map((file) => ({ name: file.name, file }));

async function* walk(entries) {
  for (const entry of entries.filter(({ name }) => !name.startsWith("."))) {
    if (entry.isFile) {
      yield entry;
      continue;
    }
    const reader = entry.createReader();
    const read = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    for (let batch; (batch = await read()).length;) yield* walk(batch);
  }
}
