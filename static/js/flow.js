// The server redraws the Flow view, so each request tells it which entries are unfolded.

function addUnfolded(body) {
  for (const entry of document.querySelectorAll("[data-entry][open]")) body.append("open", entry.dataset.entry);
}

document.addEventListener("htmx:config:request", ({ detail: { ctx } }) => ctx.request.method === "POST" && addUnfolded(ctx.request.body));
document.addEventListener("draft:send", ({ detail: { body } }) => addUnfolded(body));
