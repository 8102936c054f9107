// A click on observed time opens the data around it. A finger is wider than a bar, so a tap opens the nearest one.
const HALF_SPAN_S = 3 * 3600;
const FINGER_PIXELS = 22;
const iso = (seconds) => new Date(Math.round(seconds / 60) * 60_000).toISOString().replace(".000", "");
let isFinger = false;

function nearestBar(lane, { clientX: x, clientY: y }) {
  let [nearest, least] = [null, FINGER_PIXELS];
  for (const bar of lane.querySelectorAll("a")) {
    const { left, right, top, bottom } = bar.getBoundingClientRect();
    const distance = Math.hypot(Math.max(left - x, 0, x - right), Math.max(top - y, 0, y - bottom));
    if (distance < least) [nearest, least] = [bar, distance];
  }
  return nearest;
}

function dataAround(lane, { clientX }) {
  const { start, end } = lane.closest(".timeline").dataset;
  const box = lane.getBoundingClientRect();
  const time = Number(start) + ((clientX - box.left) / box.width) * (end - start);
  return `${lane.dataset.observations}?${new URLSearchParams({ start: iso(time - HALF_SPAN_S), end: iso(time + HALF_SPAN_S) })}`;
}

for (const lane of document.querySelectorAll(".lane")) {
  lane.addEventListener("pointerdown", (pointer) => (isFinger = pointer.pointerType !== "mouse"));
  lane.addEventListener("click", (click) => {
    if (click.target.closest("a")) return;
    const bar = isFinger && nearestBar(lane, click);
    if (bar) location.assign(bar.getAttribute("href"));
    else if (click.target.matches("path")) location.assign(dataAround(lane, click));
  });
}
