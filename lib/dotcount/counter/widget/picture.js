// Two canvases, one above the other: the image, and the marks on it. A point is [x, y] in pixels of the image.

const MOST_SCALE = 64;
const DOT_RADIUS = 4;
const MANY_DOTS = 3000; // more than this in view are drawn as small squares, which is quicker and hides less
const SETTLE_MS = 120;

class Picture {
  constructor(frame, wantWindow) {
    [this.below, this.above] = frame.querySelectorAll("canvas");
    Object.assign(this, { frame, wantWindow, scale: 1, left: 0, top: 0, layers: [] });
    this.resizing = new ResizeObserver(() => this.size && (this.fitted ? this.fit() : this.moved()));
    this.resizing.observe(frame);
  }

  show(size, overview) {
    Object.assign(this, { size, layers: overview ? [overview] : [] });
    if (size) this.fit();
    else this.redraw();
  }

  sharpen(layer) {
    this.layers[1] = layer;
    this.redraw();
  }

  fit() {
    const { clientWidth, clientHeight } = this.frame;
    this.scale = this.least = Math.min(clientWidth / this.size[0], clientHeight / this.size[1]);
    this.left = (clientWidth - this.size[0] * this.scale) / 2;
    this.top = (clientHeight - this.size[1] * this.scale) / 2;
    this.moved();
    this.fitted = true;
  }

  zoom(factor, about = this.toImage(this.frame.clientWidth / 2, this.frame.clientHeight / 2)) {
    const scale = Math.min(Math.max(this.scale * factor, this.least / 2), MOST_SCALE);
    const shrinking = this.scale - scale;
    this.scale = scale;
    this.pan(about[0] * shrinking, about[1] * shrinking);
  }

  pan(right, down) {
    this.left += right;
    this.top += down;
    this.moved();
  }

  toImage(x, y) {
    return [(x - this.left) / this.scale, (y - this.top) / this.scale];
  }

  pointOf(event) {
    const box = this.above.getBoundingClientRect();
    return this.toImage(event.clientX - box.left, event.clientY - box.top);
  }

  moved() {
    this.fitted = false;
    this.redraw();
    clearTimeout(this.settling);
    this.settling = setTimeout(() => {
      const factor = Math.max(Math.floor(1 / (this.scale * devicePixelRatio)), 1);
      const [x1, y1] = this.toImage(0, 0);
      const [x2, y2] = this.toImage(this.frame.clientWidth, this.frame.clientHeight);
      if (factor < this.layers[0]?.factor) this.wantWindow([x1, y1, x2 + factor, y2 + factor], factor);
    }, SETTLE_MS);
  }

  // `marks` are dots ([x, y, class, suggested]), parts ([x1, y1, x2, y2]), and colourOf(class).
  redraw(marks = this.marks) {
    this.marks = marks;
    this.frameRequest ??= requestAnimationFrame(() => {
      this.frameRequest = null;
      this.drawImage(this.cleared(this.below));
      this.drawMarks(this.cleared(this.above));
    });
  }

  cleared(canvas) {
    const { width, height } = this.above.getBoundingClientRect();
    const wanted = [width, height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== wanted[0] || canvas.height !== wanted[1]) [canvas.width, canvas.height] = wanted;
    const pen = canvas.getContext("2d");
    pen.setTransform(wanted[0] / width, 0, 0, wanted[1] / height, 0, 0);
    pen.clearRect(0, 0, width, height);
    return pen;
  }

  drawImage(pen) {
    for (const { bitmap, corner, factor } of this.layers) {
      const zoom = factor * this.scale;
      pen.imageSmoothingEnabled = zoom < 4 || factor > 1;
      pen.drawImage(bitmap, ...this.toScreen(corner), bitmap.width * zoom, bitmap.height * zoom);
    }
  }

  toScreen([x, y]) {
    return [this.left + x * this.scale, this.top + y * this.scale];
  }

  drawMarks(pen) {
    if (!this.size || !this.marks) return;
    const { dots, parts, colourOf } = this.marks;
    for (const [x1, y1, x2, y2] of parts) {
      for (const [colour, width] of [["black", 4], ["white", 2]]) {
        Object.assign(pen, { strokeStyle: colour, lineWidth: width });
        pen.strokeRect(...this.toScreen([x1, y1]), (x2 - x1) * this.scale, (y2 - y1) * this.scale);
      }
    }
    const [x1, y1] = this.toImage(-DOT_RADIUS, -DOT_RADIUS);
    const [x2, y2] = this.toImage(this.frame.clientWidth + DOT_RADIUS, this.frame.clientHeight + DOT_RADIUS);
    const inView = dots.filter(([x, y]) => x > x1 && x < x2 && y > y1 && y < y2);
    const reach = DOT_RADIUS + 4;
    for (const dot of inView) {
      const [x, y] = this.toScreen(dot);
      if (inView.length > MANY_DOTS) {
        pen.fillStyle = colourOf(dot[2]);
        pen.fillRect(x - 1, y - 1, dot[3] ? 1.5 : 2.5, dot[3] ? 1.5 : 2.5);
      } else {
        pen.drawImage(this.stamp(colourOf(dot[2]), dot[3], reach), x - reach, y - reach, 2 * reach, 2 * reach);
      }
    }
  }

  // A label is a disc, and a suggestion a ring.
  stamp(colour, suggested, reach) {
    const key = `${colour} ${suggested} ${devicePixelRatio}`;
    if (!(this.stamps ??= {})[key]) {
      const side = Math.ceil(2 * reach * devicePixelRatio);
      const pen = (this.stamps[key] = new OffscreenCanvas(side, side)).getContext("2d");
      pen.scale(side / (2 * reach), side / (2 * reach));
      pen.arc(reach, reach, suggested ? DOT_RADIUS + 1.5 : DOT_RADIUS, 0, 2 * Math.PI);
      Object.assign(pen, { strokeStyle: "black", fillStyle: colour, lineWidth: suggested ? 3.5 : 2 });
      pen.stroke();
      Object.assign(pen, { strokeStyle: colour, lineWidth: 1.8 });
      if (suggested) pen.stroke();
      else pen.fill();
    }
    return this.stamps[key];
  }
}
