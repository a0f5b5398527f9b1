// The controls, and what the mouse and the keys do. A dot is [x, y, class, suggested]. Names only ever become text.

const REACH_PX = 7; // of the screen: a click this near a dot means that dot
const DRAG_PX = 4;
const PATIENCE_MS = 1500;
const BUTTONS = {
  back: ["Back", "b", "The image before"],
  next: ["Next", "n", "The next image"],
  undo: ["Undo", "z", "Undo the last change"],
  redo: ["Redo", "y", "Make it again"],
  fit: ["Whole image", "f", "Show the whole image"],
  part: ["Finished part", "p", "Drag a rectangle in which every object has its dot; click one to remove it"],
  accept: ["Accept rings", "a", "Make the model's suggestions labels"],
  empty: ["Empty", "e", "There is no object here: remove all dots, and mark the image as done"],
  done: ["Done", "Enter", "Every object has its dot: accept any rings, and go to the next unfinished image"],
};
const LAYOUT = `
  <div class="dc-row"><select class="dc-images" aria-label="Image"></select><span class="dc-buttons"></span></div>
  <div class="dc-row"><span class="dc-classes"></span><input class="dc-new" placeholder="new class" size="9">
    <label>Brightness <input class="dc-bright" type="range" min="-1" max="4" step="0.1" value="0"></label></div>
  <div class="dc-frame" tabindex="0"><canvas></canvas><canvas></canvas></div>
  <div class="dc-row"><span class="dc-status"></span><span class="dc-saving" role="status"></span></div>
  <div class="dc-help">Click to add a dot, click it to remove it, drag it to move it, Shift-click it to give it the
    chosen class (keys 1 to 9). Drag the image to pan, and scroll or press + and − to zoom. Hold H to hide the dots.</div>`;

class Editor {
  constructor(model, root) {
    root.innerHTML = LAYOUT;
    root.classList.add("dotcount");
    root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab would take the keys for its own commands
    this.find = (name) => root.querySelector(`.dc-${name}`);
    Object.assign(this, { images: [], classes: [], colours: [], progress: {}, chosen: "", histories: new Map() });
    this.link = new Link(model, (...reply) => this.receive(...reply));
    this.picture = new Picture(this.find("frame"), (box, factor) => this.ask({ kind: "window", box, factor }));
    this.addControls(root);
    this.link.ask({ kind: "start" });
    this.find("status").textContent = "Waiting for the kernel. If it has been restarted, run this cell again.";
  }

  addControls(root) {
    const frame = this.find("frame");
    for (const [name, [text, key, help]] of Object.entries(BUTTONS)) {
      this.find("buttons").append(this.button(text, `${help} (${key})`, () => this[name](), `dc-${name}`));
    }
    this.find("images").onchange = (event) => this.open(this.images[event.target.selectedIndex]);
    this.find("bright").oninput = ({ target }) => (this.picture.below.style.filter = `brightness(${2 ** target.value})`);
    this.find("new").onchange = ({ target }) => {
      if (target.value.trim()) this.choose(target.value.trim().replace(/\s+/g, " "));
      target.value = "";
      frame.focus();
    };
    frame.onpointerdown = (event) => this.press(event);
    frame.onpointermove = (event) => this.drag(event);
    frame.onpointerup = (event) => this.release(event);
    frame.onpointercancel = frame.onblur = () => this.update({ held: null, hidden: false });
    frame.onfocus = () => this.sheet && this.refresh();
    frame.addEventListener("wheel", (event) => this.scroll(event), { passive: false });
    root.onkeydown = root.onkeyup = (event) => event.target === frame && this.key(event);
  }

  button(text, title, action, className = "") {
    const button = Object.assign(document.createElement("button"), { textContent: text, title, className });
    button.onclick = () => {
      action();
      this.find("frame").focus({ preventScroll: true });
    };
    return button;
  }

  // The kernel

  ask(request) {
    this.link.ask({ ...request, image: this.image });
  }

  open(image) {
    this.picture.show(null);
    this.update({ image, sheet: null, held: null, problem: "" });
    this.opening = this.link.pending.size > 0; // its own last changes must be in the file first
    if (!this.opening) this.ask({ kind: "open" });
  }

  refresh() {
    this.outdated = this.link.pending.size > 0 || Boolean(this.held);
    this.askedAt = this.link.sent;
    if (!this.outdated) this.ask({ kind: "sheet" });
  }

  async receive(reply, buffers, isOurs) {
    this.progress = reply.progress ?? this.progress;
    if (reply.kind === "change") {
      if (isOurs) this.unsaved = reply.error;
      if (this.opening) this.open(this.image);
      else if (this.sheet && (this.outdated || reply.stale || !isOurs)) this.refresh();
    } else if (isOurs && reply.kind === "start") {
      this.images = reply.images;
      this.find("images").replaceChildren(...reply.images.map((name) => new Option(name)));
      this.find("saving").title = reply.file;
      this.link.resume(reply.file);
      this.open(reply.current);
    } else if (isOurs && reply.image === this.image) {
      const bitmap = buffers?.length && (await createImageBitmap(new Blob([buffers[0]])));
      const layer = { bitmap, corner: reply.corner ?? [0, 0], factor: reply.factor };
      if (reply.image !== this.image) return;
      if (reply.error) this.problem = reply.error;
      else if (reply.kind === "window") bitmap && this.sheet && this.picture.sharpen(layer);
      else if (reply.kind === "sheet" && (this.askedAt !== this.link.sent || this.held)) this.refresh();
      else this.adopt(reply, layer);
    }
    this.update();
  }

  adopt({ kind, size, dots, suggestions, parts, done, note, classes, colours }, overview) {
    if (kind === "open") this.picture.show(size, overview);
    this.sheet = { dots: [...dots, ...suggestions], suggestions, parts, done, note };
    this.classes = [...new Set([...this.classes, ...classes])];
    this.colours = colours;
    if (!this.classes.includes(this.chosen)) this.chosen = this.classes[0] ?? "";
  }

  // Changes

  change(change, history = this.history().past) {
    const { remove = [], add = [], remove_parts = [], add_parts = [], done } = change;
    const inverse = { remove: add, add: remove, remove_parts: add_parts, add_parts: remove_parts };
    if (history === this.history().past && !change.again) this.history().undone.length = 0;
    history.push(done === undefined ? inverse : { ...inverse, done: this.sheet.done });
    const { suggestions } = this.sheet; // they go into the file with the first change, so that it can be taken up again
    this.link.save(this.image, { ...change, suggestions });

    const leaving = new Map();
    for (const [x, y] of remove) leaving.set(`${x} ${y}`, (leaving.get(`${x} ${y}`) ?? 0) + 1);
    const stays = ([x, y]) => !leaving.get(`${x} ${y}`) || !leaving.set(`${x} ${y}`, leaving.get(`${x} ${y}`) - 1);
    const parts = this.sheet.parts.filter((part) => !remove_parts.map(String).includes(String(part)));
    const dots = [...(remove.length ? this.sheet.dots.filter(stays) : this.sheet.dots), ...add];
    Object.assign(this.sheet, { dots, parts: [...parts, ...add_parts], done: done ?? this.sheet.done, suggestions: [] });
    this.changedAt = Date.now();
    setTimeout(() => this.update(), PATIENCE_MS + 50);
    this.update();
  }

  history() {
    if (!this.histories.has(this.image)) this.histories.set(this.image, { past: [], undone: [] });
    return this.histories.get(this.image);
  }

  accepting(isMeant = () => true) {
    const remove = this.sheet.dots.filter((dot) => dot[3] && isMeant(dot));
    return { remove, add: remove.map(([x, y, name]) => [x, y, name, false]) };
  }

  undo() {
    const { past, undone } = this.history();
    if (this.sheet && past.length) this.change(past.pop(), undone);
  }

  redo() {
    const { undone } = this.history();
    if (this.sheet && undone.length) this.change({ ...undone.pop(), again: true });
  }

  accept() {
    if (this.sheet?.dots.some((dot) => dot[3])) this.change(this.accepting());
  }

  done() {
    if (this.sheet?.done) this.change({ done: false });
    else if (this.sheet) this.finish(this.accepting());
  }

  empty() {
    if (this.sheet) this.finish({ remove: this.sheet.dots });
  }

  finish(change) {
    this.change({ ...change, remove_parts: this.sheet.parts, done: true });
    const at = this.images.indexOf(this.image);
    const later = [...this.images.slice(at + 1), ...this.images.slice(0, at)];
    const next = later.find((name) => this.progress[name] !== "done");
    if (next) this.open(next);
  }

  back() {
    this.open(this.images.at(this.images.indexOf(this.image) - 1));
  }

  next() {
    this.open(this.images[(this.images.indexOf(this.image) + 1) % this.images.length]);
  }

  fit() {
    if (this.sheet) this.picture.fit();
  }

  part() {
    this.update({ drawingPart: !this.drawingPart });
  }

  choose(name) {
    const chosen = this.classes.find((own) => own.toLowerCase() === name.toLowerCase()) ?? name;
    this.update({ chosen, classes: [...new Set([...this.classes, chosen])] });
  }

  // Mouse and keys

  key(event) {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const actions = { ArrowLeft: () => this.back(), ArrowRight: () => this.next() };
    for (const [name, [, own]] of Object.entries(BUTTONS)) actions[own] = () => this[name]();
    this.classes.slice(0, 9).forEach((name, n) => (actions[n + 1] = () => this.choose(name)));
    actions["+"] = actions["="] = () => this.picture.zoom(1.5);
    actions["-"] = () => this.picture.zoom(1 / 1.5);
    if (event.shiftKey) actions.z = actions.y;
    if (key === "h" && !hasModifier) return this.update({ hidden: event.type === "keydown" });
    if (event.type !== "keydown" || !actions[key] || (hasModifier && !"zy".includes(key))) return;
    event.preventDefault();
    event.stopPropagation();
    const finishes = key === "Enter" || key === "e"; // held down, or as JupyterLab's Shift-Enter, it is a slip
    if (!(finishes && (event.repeat || event.shiftKey))) actions[key]();
  }

  scroll(event) {
    if (!this.sheet || !(event.ctrlKey || document.activeElement === this.find("frame"))) return; // the page scrolls
    event.preventDefault();
    this.picture.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.06 : 0.002)), this.picture.pointOf(event));
  }

  press(event) {
    if (!this.sheet || event.button > 1) return;
    const start = this.picture.pointOf(event);
    let [dot, nearest] = [null, REACH_PX / this.picture.scale];
    for (const own of this.drawingPart || event.button ? [] : this.sheet.dots) {
      const distance = Math.hypot(own[0] - start[0], own[1] - start[1]);
      if (distance < nearest) [dot, nearest] = [own, distance];
    }
    this.held = { start, dot, screen: [event.clientX, event.clientY], pansOnly: event.button === 1 };
    event.preventDefault(); // or Shift would select the notebook's cells
    this.find("frame").setPointerCapture(event.pointerId);
    this.find("frame").focus({ preventScroll: true });
  }

  drag(event) {
    const { held } = this;
    if (!held) return;
    held.moved ||= Math.hypot(event.clientX - held.screen[0], event.clientY - held.screen[1]) > DRAG_PX;
    if (!held.moved) return;
    const point = this.picture.pointOf(event);
    const [right, down] = [point[0] - held.start[0], point[1] - held.start[1]];
    if (held.dot) {
      held.movedDot = [...this.inImage([held.dot[0] + right, held.dot[1] + down]), held.dot[2], false];
    } else if (this.drawingPart && !held.pansOnly) {
      const [a, b] = [this.inImage(held.start), this.inImage(point)];
      held.part = [Math.min(a[0], b[0]), Math.min(a[1], b[1]), Math.max(a[0], b[0]), Math.max(a[1], b[1])];
    } else {
      return this.picture.pan(right * this.picture.scale, down * this.picture.scale);
    }
    this.drawMarks();
  }

  release(event) {
    const { held } = this;
    this.held = null;
    if (!held || held.pansOnly) return;
    const { start, dot, movedDot, part } = held;
    if (movedDot) this.change({ remove: [dot], add: [movedDot] });
    else if (part) this.addPart(part);
    else if (held.moved) return;
    else if (this.drawingPart) this.removePartsAt(start);
    else if (dot) this.change({ remove: [dot], add: event.shiftKey ? [[dot[0], dot[1], this.chosen, false]] : [] });
    else if (isInside(start, [0, 0, ...this.picture.size])) {
      this.change({ add: [[...this.inImage(start), this.chosen, false]] });
    }
  }

  addPart(part) {
    const tooSmall = Math.min(part[2] - part[0], part[3] - part[1]) < 17;
    if (!tooSmall) this.change({ ...this.accepting((dot) => isInside(dot, part)), add_parts: [part], done: false });
    this.update({ drawingPart: tooSmall, problem: tooSmall ? "A part needs more than 16 pixels each way." : "" });
  }

  removePartsAt(point) {
    const remove_parts = this.sheet.parts.filter((part) => isInside(point, part));
    if (remove_parts.length) this.change({ remove_parts });
    this.update({ drawingPart: false });
  }

  inImage(point) {
    return point.map((value, axis) => Math.round(100 * Math.min(Math.max(value, 0), this.picture.size[axis])) / 100);
  }

  // Showing the state

  drawMarks() {
    const { dots = [], parts = [] } = this.hidden ? {} : (this.sheet ?? {});
    const { dot, movedDot, part } = this.held ?? {};
    const shown = movedDot ? dots.map((own) => (own === dot ? movedDot : own)) : dots;
    this.picture.redraw({ dots: shown, parts: part ? [...parts, part] : parts, colourOf: (name) => this.colourOf(name) });
  }

  colourOf(name) {
    return this.colours[Math.max(this.classes.indexOf(name), 0) % this.colours.length];
  }

  update(changes = {}) {
    Object.assign(this, changes);
    if (!this.image) return;
    this.drawMarks();
    const { dots = [], parts = [], done, note } = this.sheet ?? {};
    const rings = dots.filter((dot) => dot[3]).length;
    const signs = new Map([["done", "✓ "], ["begun", "… "]]);
    this.images.forEach((name, n) => {
      const option = this.find("images").options[n];
      const text = (signs.get(this.progress[name]) ?? "") + name;
      if (option.text !== text) option.text = text;
    });
    this.find("images").selectedIndex = this.images.indexOf(this.image);
    this.find("accept").hidden = !rings;
    this.find("done").textContent = done ? "Not done" : rings ? "Accept, and done" : "Done";
    this.find("part").ariaPressed = Boolean(this.drawingPart);
    this.showClasses(dots);

    const state = done ? "done" : parts.length ? "finished inside the rectangles" : "not finished, so not trained on";
    const finished = Object.values(this.progress).filter((own) => own === "done").length;
    const counts = `${dots.length - rings} dots${rings ? ` and ${rings} suggested` : ""}`;
    const status = `${counts}; ${state}. ${finished} of ${this.images.length} images are done. ${note}`;
    this.find("status").textContent = this.problem || (this.sheet ? status : "Opening…");
    this.showSaving();
  }

  showClasses(dots) {
    const counts = new Map();
    for (const dot of dots) counts.set(dot[2], (counts.get(dot[2]) ?? 0) + 1);
    const state = JSON.stringify([this.classes, this.chosen, this.colours, [...counts]]);
    if (state === this.shownClasses) return; // replacing a button would swallow a click on it
    this.shownClasses = state;
    const buttons = this.classes.map((name, n) => {
      const text = `${name || (this.classes.length > 1 ? "unclassified" : "object")} (${counts.get(name) ?? 0})`;
      const button = this.button(text, n < 9 ? `Key ${n + 1}` : "", () => this.choose(name), "dc-class");
      button.style.borderLeftColor = this.colourOf(name);
      button.ariaPressed = name === this.chosen;
      return button;
    });
    this.find("classes").replaceChildren(...buttons);
  }

  showSaving() {
    const waiting = this.link.pending.size;
    const cause = this.unsaved || (Date.now() - this.changedAt > PATIENCE_MS && "the kernel is busy or has stopped");
    const kept = this.link.unkept ? "Do not close this page." : "This browser keeps them until they can be saved.";
    const late = `${waiting} change(s) not saved yet: ${cause}. ${kept}`;
    this.find("saving").textContent = !waiting ? "Saved" : cause ? late : "Saving…";
    this.find("saving").classList.toggle("dc-late", Boolean(waiting && cause));
  }
}

function isInside([x, y], [x1, y1, x2, y2]) {
  return x >= x1 && x <= x2 && y >= y1 && y <= y2;
}

export default {
  render({ model, el }) {
    const editor = (el.editor = new Editor(model, el));
    return () => {
      editor.link.close();
      editor.picture.resizing.disconnect();
    };
  },
};
