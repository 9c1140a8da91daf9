// Suggests an address from the title, and warns before unsaved text is left behind.
const form = document.getElementById("editor");
const { title, slug } = form.elements;
let unsaved = form.dataset.unsaved === "true";
let suggesting = !slug.disabled && !slug.value;

slug.addEventListener("input", () => (suggesting = false));
title.addEventListener("input", () => {
  const words = title.value.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().match(/[a-z0-9]+/g) ?? [];
  if (suggesting) slug.value = words.join("-").slice(0, slug.maxLength);
});

form.addEventListener("input", () => (unsaved = true));
form.addEventListener("submit", () => (unsaved = false));
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
