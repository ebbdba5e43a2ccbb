// The server redraws the Flow view, so each request tells it which entries are unfolded.

document.addEventListener("htmx:config:request", ({ detail: { ctx } }) => {
  if (ctx.request.method !== "POST") return;
  for (const entry of document.querySelectorAll("[data-entry][open]")) ctx.request.body.append("open", entry.dataset.entry);
});
