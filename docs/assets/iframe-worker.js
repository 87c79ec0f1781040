// A page that is opened from disk may start no Worker, and the search runs in one. A hidden frame stands in for it.
if (location.protocol === "file:") {
  window.Worker = class {
    constructor(url) {
      this.frame = Object.assign(document.createElement("iframe"), { hidden: true, srcdoc: `<script src="${url}"></script>` });
      this.loaded = new Promise((resolve) => (this.frame.onload = resolve)).then(() => {
        this.frame.contentWindow.postMessage = (data) => this.onmessage?.({ data });
      });
      document.body.append(this.frame);
    }

    postMessage(data) {
      this.loaded.then(() => this.frame.contentWindow.dispatchEvent(new MessageEvent("message", { data })));
    }

    terminate() {
      this.frame.remove();
    }
  };
}
