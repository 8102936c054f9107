// Outlines drawn over a picture, as times and heights. The server applies them to the instrument's cells.
const FILLS = { true: "#ffffff99", false: "#000000aa" };

export class Lassos {
  adds = true;
  #drawn = [];
  #current = null;

  // `frame` says where the axes lie in the picture's own pixels, and what they span.
  constructor(canvas, picture, frame) {
    Object.assign(this, { canvas, frame });
    Object.assign(canvas, { width: picture.naturalWidth, height: picture.naturalHeight, hidden: false });
    canvas.onpointerdown = (pointer) => {
      canvas.setPointerCapture(pointer.pointerId);
      this.#drawn.push((this.#current = { adds: this.adds, points: [] }));
      this.#extend(pointer);
    };
    canvas.onpointermove = (pointer) => this.#current && this.#extend(pointer);
    canvas.onpointerup = canvas.onpointercancel = () => (this.#current = null);
  }

  outlines() {
    const { left, top, width, height, start, end, bottom_m, top_m } = this.frame;
    const place = ([x, y]) => [start + ((x - left) / width) * (end - start), top_m - ((y - top) / height) * (top_m - bottom_m)];
    return this.#drawn.filter(({ points }) => points.length > 2).map(({ adds, points }) => [adds, points.map(place)]);
  }

  #extend({ offsetX, offsetY }) {
    const scale = this.canvas.width / this.canvas.clientWidth;
    this.#current.points.push([offsetX * scale, offsetY * scale]);
    const pen = this.canvas.getContext("2d");
    pen.clearRect(0, 0, this.canvas.width, this.canvas.height);
    Object.assign(pen, { strokeStyle: "#ff2828", lineWidth: 2 });
    for (const { adds, points } of this.#drawn) {
      pen.beginPath();
      points.forEach(([x, y]) => pen.lineTo(x, y));
      pen.closePath();
      pen.fillStyle = FILLS[adds];
      pen.fill("evenodd");
      if (adds) pen.stroke();
    }
  }
}
