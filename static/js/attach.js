// `<attach-files>` in a composer: its button, the list of chosen files, and their ids as the form's `attachments`.

import { clearProblems } from "./problems.js";

customElements.define(
  "attach-files",
  class extends HTMLElement {
    connectedCallback() {
      this.form = this.closest("form");
      this.message = this.form.querySelector("textarea");
      this.fields = document.createElement("span");
      const { url, maxFiles, maxBytes } = this.dataset;
      this.attachments = new Attachments({
        upload: (file) => this.upload(url, file),
        limits: { max_files: Number(maxFiles), max_bytes: Number(maxBytes) },
        onChange: (hadFocus) => this.update(hadFocus),
      });
      this.listening = new AbortController();
      this.attachments.listen(this.message, this.closest("#chat") ?? this.form, this.listening.signal);
      this.querySelector("button").onclick = () => this.attachments.picker.click();
      this.append(this.attachments.picker, this.fields);
      this.message.before(this.attachments.list);
      this.kept = this.querySelector("[name=uploaded]");
      this.form.addEventListener("typing:kept", () => this.putBack());
      this.form.addEventListener("reset", () => this.attachments.remove());
    }

    /** `typing.js` has filled the form again, after a reload or a visit to another conversation. */
    putBack() {
      if (!this.attachments.entries.length) this.attachments.restore(JSON.parse(this.kept.value || "[]"));
    }

    keep() {
      const { uploaded } = this.attachments;
      const value = uploaded.length ? JSON.stringify(uploaded) : "";
      if (value === this.kept.value) return;
      this.kept.value = value;
      this.kept.dispatchEvent(new Event("input", { bubbles: true }));
    }

    disconnectedCallback() {
      this.listening.abort();
    }

    async upload(url, file) {
      const body = new FormData();
      body.append("file", file);
      // With this header a refusal comes as JSON.
      const response = await fetch(url, { method: "POST", body, headers: { "HX-Request": "true" } }).catch(() => null);
      const answer = await response?.json().catch(() => null);
      if (answer?.id) return answer.id;
      throw new Error(answer?.problems?.[0].message ?? "It could not be uploaded. Check your connection, and attach it again.");
    }

    update(hadFocus) {
      const { ids, obstacle } = this.attachments;
      const hidden = (value) => Object.assign(document.createElement("input"), { type: "hidden", name: "attachments", value });
      this.fields.replaceChildren(...ids.map(hidden));
      clearProblems(this.form); // What was refused were other files.
      this.message.required = !ids.length;
      this.message.setCustomValidity(obstacle);
      this.keep();
      if (hadFocus) this.message.focus();
    }
  },
);
