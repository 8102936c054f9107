// Fetches the page again at intervals, and replaces only the parts that have changed, so that nothing flickers.
const EVERY_MS = 10_000;
const TIMEOUT_MS = 30_000;

async function replace(old, fresh) {
  document.adoptNode(fresh);
  const pictures = [...fresh.querySelectorAll("img")];
  await Promise.allSettled(pictures.map((picture) => picture.decode()));
  old.replaceWith(fresh);
}

const hasBrokenPicture = (part) => [...part.querySelectorAll("img")].some((picture) => picture.complete && !picture.naturalWidth);

async function update() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const old of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(old.id);
    if (!fresh.isEqualNode(old) || hasBrokenPicture(old)) await replace(old, fresh);
  }
}

async function keepUpdating() {
  if (!document.hidden) document.getElementById("offline").hidden = await update().then(() => true, () => false);
  setTimeout(keepUpdating, EVERY_MS);
}

setTimeout(keepUpdating, EVERY_MS);
