// A page whose form has no draft on the server asks before it is left with typing that is not saved.

let isSaved = false;

const isChanged = ({ value, defaultValue }) => value !== defaultValue.replace(/\r\n?/g, "\n");

// A save is answered with the address to go on to.
document.addEventListener("htmx:before:response", ({ detail: { ctx } }) => {
  isSaved = ctx.response.headers.has("HX-Redirect");
});

addEventListener("beforeunload", (event) => {
  if (!isSaved && [...document.querySelectorAll("main form :is(input, textarea)")].some(isChanged)) event.preventDefault();
});
