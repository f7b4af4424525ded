// Keys, the theme and live pages. The server draws everything, and every page can be read without this file.
"use strict";

const PULSE_MS = 1500;
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const isField = (element) => element.matches("input, textarea, select");

root.dataset.theme = localStorage.getItem("theme") ?? "";

const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token"); // a cookie has taken its place, so a copied link gives nothing away
  history.replaceState(null, "", address);
}

const actions = {
  theme() {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
  },
  help: () => document.getElementById("help").showModal(),
};

function moveBy(step) {
  const rows = all("[data-row]").filter((row) => row.checkVisibility());
  const at = rows.indexOf(document.activeElement);
  const row = at < 0 ? rows.find((row) => row.getBoundingClientRect().top > 0) : rows[at + step];
  row?.focus();
}

function unfold() {
  const folds = all("main details");
  const open = folds.some((fold) => !fold.open);
  for (const fold of folds) fold.open = open;
}

const keys = { j: () => moveBy(1), k: () => moveBy(-1), e: unfold };

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph"))) return;
  if (isField(target)) {
    // Enter would press the form's first button, and that is a decision.
    if (key === "Escape" || (key === "Enter" && target.matches("[method=post] :is(input, select)"))) {
      event.preventDefault();
      target.blur();
    }
    return;
  }
  if (document.querySelector("dialog[open]")) return;
  const control = all("[data-key]").find((element) => element.dataset.key.split(" ").includes(key));
  if (!control && !Object.hasOwn(keys, key)) return;
  event.preventDefault();
  if (!control) keys[key]();
  else if (isField(control)) control.focus();
  else if (!event.repeat) control.click(); // a held key must not label a whole sample
});

addEventListener("click", (event) => actions[event.target.closest("[data-action]")?.dataset.action]?.());

addEventListener("change", ({ target }) => {
  if (target.matches("[data-instant] :is(select, [name=epoch])")) target.form.requestSubmit();
});

addEventListener("input", ({ target }) => {
  target.dataset.edited = "";
  if ("remember" in target.dataset) localStorage.setItem("name", target.value);
});

addEventListener("formdata", ({ formData, target }) => {
  if (target.method === "get") for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

// What was searched for, without touching the text itself.
function highlight() {
  const wanted = address.searchParams.get("q")?.trim();
  if (!wanted) return;
  const pattern = new RegExp(wanted.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "giu");
  const found = new Highlight();
  for (const element of all("main :is(.text, .excerpt, .call > b)")) {
    for (const match of element.firstChild?.data?.matchAll(pattern) ?? []) {
      const [startContainer, endContainer] = [element.firstChild, element.firstChild];
      found.add(new StaticRange({ startContainer, endContainer, startOffset: match.index, endOffset: match.index + match[0].length }));
      element.closest(".long, .reasoning")?.querySelector("summary").parentElement.setAttribute("open", "");
    }
  }
  CSS.highlights.set("found", found);
}

function fillInName() {
  for (const field of all("[data-remember]")) field.value ||= localStorage.getItem("name") ?? "";
}

// Nothing moves under someone who is typing, choosing or selecting.
const isBusy = () =>
  document.querySelector("main [data-edited], main select:focus, main [type=search]:focus") || !getSelection().isCollapsed;

// Where an element is, in terms that a fresh copy of the page shares.
const placeOf = (element) => {
  const anchor = element.closest("[id]");
  return `${anchor.id} ${all("details", anchor).indexOf(element)}`;
};

const shown = {};

function replace(id, page) {
  const [old, fresh] = [document, page].map((within) => within.getElementById(id));
  if (shown[id] === fresh.innerHTML) return;
  shown[id] = fresh.innerHTML;
  const open = new Set(all("details[open]", old).map(placeOf));
  const focused = old.contains(document.activeElement) && document.activeElement.getAttribute("href");
  old.replaceChildren(...fresh.childNodes);
  for (const fold of all("details", old)) fold.open ||= open.has(placeOf(fold));
  all("a", old).find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  fillInName();
  highlight();
}

async function keepUp() {
  const main = document.getElementById("main");
  try {
    if (!document.hidden) {
      const pulse = await fetch("/pulse");
      root.classList.toggle("stopped", !pulse.ok);
      if (pulse.ok && (await pulse.text()) !== main.dataset.pulse) {
        const response = await fetch(location.href);
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        if (response.ok) replace("top", page);
        if ("still" in main.dataset) main.dataset.pulse = page.getElementById("main")?.dataset.pulse;
        else if (response.ok && !isBusy()) {
          main.dataset.pulse = page.getElementById("main").dataset.pulse;
          replace("main", page);
          main.toggleAttribute("data-still", "still" in page.getElementById("main").dataset);
        }
      }
    }
  } catch {
    root.classList.add("stopped");
  }
  setTimeout(keepUp, PULSE_MS);
}

addEventListener("DOMContentLoaded", () => {
  for (const id of ["top", "main"]) shown[id] = document.getElementById(id).innerHTML;
  setTimeout(keepUp, document.getElementById("main").dataset.pulse ? PULSE_MS : 0);
  fillInName();
  highlight();
});
