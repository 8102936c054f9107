// A click on observed time opens the data around it.
const HALF_SPAN_S = 3 * 3600;
const { start, end } = document.querySelector(".timeline").dataset;
const iso = (seconds) => new Date(Math.round(seconds / 60) * 60_000).toISOString().replace(".000", "");

for (const path of document.querySelectorAll(".timeline path")) {
  path.addEventListener("click", (click) => {
    const lane = path.ownerSVGElement;
    const box = lane.getBoundingClientRect();
    const time = Number(start) + ((click.clientX - box.left) / box.width) * (end - start);
    const span = new URLSearchParams({ start: iso(time - HALF_SPAN_S), end: iso(time + HALF_SPAN_S) });
    location.assign(`${lane.dataset.observations}?${span}`);
  });
}
