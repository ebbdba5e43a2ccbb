// A button with data-copy copies the text of the element that it names.

document.addEventListener("click", async ({ target }) => {
  const source = document.getElementById(target.dataset.copy);
  if (!source) return;
  // Without HTTPS there is no clipboard, and the selection is what is left to offer.
  if (source.select) source.select();
  else getSelection().selectAllChildren(source);
  const copied = await navigator.clipboard?.writeText(source.value ?? source.textContent).then(() => true, () => false);
  target.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (target.textContent = "Copy"), 2000);
});
