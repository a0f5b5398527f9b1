// The line to the kernel. A change stays in the browser's storage until the kernel says that it is in the file, so a
// reload or a restart in between loses nothing: the next widget on that file sends it again.

const RETRY_MS = 3000;

class Link {
  constructor(model, onReply) {
    Object.assign(this, { model, onReply, view: Math.random().toString(36).slice(2), sent: 0 });
    this.pending = new Map(); // by id, in order
    this.listener = (reply, buffers) => this.receive(reply, buffers);
    model.on("msg:custom", this.listener);
  }

  close() {
    this.model.off("msg:custom", this.listener);
    clearTimeout(this.retry);
  }

  ask(request) {
    try {
      this.model.send({ ...request, view: this.view });
    } catch {
      // The kernel has gone. The status line says so once a change has waited a while.
    }
  }

  resume(file) {
    this.prefix = `dotcount ${file} `;
    for (const key of Object.keys(localStorage).filter((key) => key.startsWith(this.prefix)).sort()) {
      const request = JSON.parse(localStorage.getItem(key));
      this.pending.set(request.id, request);
    }
    this.sendNext();
  }

  save(image, change) {
    const id = `${Date.now()} ${String(this.sent++).padStart(6, "0")} ${this.view}`;
    const request = { kind: "change", id, image, change };
    this.pending.set(id, request);
    try {
      localStorage.setItem(this.prefix + id, JSON.stringify(request));
    } catch {
      this.unkept = true; // the storage is full or switched off
    }
    if (this.pending.size === 1) this.sendNext();
  }

  // One at a time, so that none overtakes another that has failed.
  sendNext() {
    const [oldest] = this.pending.values();
    if (oldest) this.ask(oldest);
    else this.unkept = false;
  }

  receive(reply, buffers) {
    if (reply.kind === "change" && reply.view === this.view) {
      if (reply.error) {
        this.retry = setTimeout(() => this.sendNext(), RETRY_MS);
      } else {
        this.pending.delete(reply.id);
        localStorage.removeItem(this.prefix + reply.id);
        this.sendNext();
      }
    }
    this.onReply(reply, buffers, reply.view === this.view);
  }
}
