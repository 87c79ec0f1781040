// A page that is opened from disk may start no Worker, and the search runs in one. A hidden frame stands in for it.
if (location.protocol === "file:") {
  window.Worker = class {
    constructor(url) {
      this.frame = document.createElement("iframe");
      this.frame.hidden = true;
      this.frame.srcdoc = `<script src="${url}"></script>`;
      this.loaded = new Promise((resolve) => (this.frame.onload = resolve)).then(() => {
        this.frame.contentWindow.postMessage = (data) => this.onmessage?.({ data: structuredClone(data) });
      });
      document.body.append(this.frame);
    }

    postMessage(data) {
      const message = new MessageEvent("message", { data: structuredClone(data) });
      this.loaded.then(() => this.frame.contentWindow.dispatchEvent(message));
    }

    terminate() {
      this.frame.remove();
    }
  };
}
