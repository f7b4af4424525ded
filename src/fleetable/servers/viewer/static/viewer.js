// Keys, the theme and live pages. The server draws everything, and every page can be read without this file.
"use strict";

const PULSE_MS = 1500;
const GUARD_MS = 800;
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

addEventListener("click", (event) => {
  // The second click of a double click would answer whatever has come up in place of what the first one answered.
  if (event.detail > 1 && event.target.closest("[method=post] button")) event.preventDefault();
  actions[event.target.closest("[data-action]")?.dataset.action]?.();
});

addEventListener("change", ({ target }) => {
  if (target.matches("[data-instant] :is(select, [name=epoch])")) target.form.requestSubmit();
});

// A note or a cost that was typed and not sent waits for its page to be opened again.
const DRAFTED = "[data-draft] :is([name=note], [name=usd])";
const draftOf = (field) => `${field.form.dataset.draft} ${field.name}`;

addEventListener("input", ({ target }) => {
  if (target.matches(DRAFTED)) sessionStorage.setItem(draftOf(target), target.value);
  if (target.matches("[data-remember]")) {
    localStorage.setItem("name", target.value);
    for (const field of all("[data-remember]")) if (field !== target) field.value = target.value;
  }
});

addEventListener("submit", ({ target }) => {
  for (const field of all(DRAFTED, target)) sessionStorage.removeItem(draftOf(field));
});

addEventListener("formdata", ({ formData, target }) => {
  if (target.method === "get") for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

function fillInFields() {
  for (const field of all("[data-remember]")) {
    if (field !== document.activeElement) field.value ||= localStorage.getItem("name") ?? "";
  }
  for (const field of all(DRAFTED)) {
    const draft = sessionStorage.getItem(draftOf(field));
    if (draft !== null && draft !== field.value) field.value = draft;
  }
}

// Marks what was searched for without touching the text itself, and gives the places.
function highlight() {
  const wanted = address.searchParams.get("q")?.trim();
  if (!wanted) return [];
  const pattern = new RegExp(wanted.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "giu");
  const places = [];
  for (const { firstChild: text } of all("main :is(.text, .excerpt, .call > b):not(#raw *)")) {
    for (const match of text?.data?.matchAll(pattern) ?? []) {
      const place = new Range();
      place.setStart(text, match.index);
      place.setEnd(text, match.index + match[0].length);
      places.push(place);
    }
  }
  const found = new Highlight();
  for (const place of places) found.add(place);
  CSS.highlights.set("found", found);
  return places;
}

function showHits() {
  const places = highlight();
  for (const { startContainer } of places) {
    startContainer.parentElement.closest(".long, .reasoning")?.querySelector("summary").parentElement.setAttribute("open", "");
  }
  // A step's page ends with that step's own texts.
  const last = document.querySelector("main.seek") && places.findLast((place) => place.startContainer.parentElement.checkVisibility());
  if (last) scrollBy(0, last.getBoundingClientRect().top - innerHeight / 2);
}

// A request that has just appeared or moved takes no answer for a moment, so that none is granted unread.
const guarded = new WeakMap();

function guard() {
  for (const form of all("[data-guard]")) {
    const top = Math.round(form.getBoundingClientRect().top + scrollY);
    if (guarded.get(form)?.top === top) continue;
    const disable = (is) => all("button", form).forEach((button) => (button.disabled = is));
    clearTimeout(guarded.get(form)?.timer);
    disable(true);
    guarded.set(form, { top, timer: setTimeout(disable, GUARD_MS, false) });
  }
}

// Makes a node like its fresh copy, and touches only what differs, so that focus, folds and typing stay.
// The fields of an answer never change: one of them names the version that the person saw.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element)) return void (old.data = fresh.data);
  if (old.matches("[method=post] :is(input, textarea, select)")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "disabled" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const spare = Map.groupBy([...old.childNodes], identity);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(identity(child))?.shift(), child]);
  for (const child of [...spare.values()].flat()) child.remove();
  let next = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) update(kept, child);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
}

// A text goes by the element before it, so that keeping it never moves an element.
const identity = (node) => {
  if (!(node instanceof Element)) return `after ${node.previousElementSibling && identity(node.previousElementSibling)}`;
  const names = node.id ? ["id"] : ["class", "href", "name", "aria-label"];
  return [node.nodeName, ...names.map((name) => node.getAttribute(name))].join(" ");
};

// Brings the page up to date, and says why not if it can't.
async function follow() {
  const [top, main] = ["top", "main"].map((id) => document.getElementById(id));
  const pulse = await fetch("/pulse");
  if (!pulse.ok) return pulse.status === 401 ? "restarted" : "gone";
  if ("still" in main.dataset || (await pulse.text()) === main.dataset.pulse) return "";
  const response = await fetch(location.href);
  if (!response.ok) return "gone";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement;
  update(top, page.getElementById("top"));
  if (!getSelection().isCollapsed) return "selecting";
  update(main, page.getElementById("main"));
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
  settle();
  highlight();
  return "";
}

async function keepUp() {
  if (!document.hidden) root.dataset.state = await follow().catch(() => "stopped");
  setTimeout(keepUp, PULSE_MS);
}

// "The next trial to label" becomes the trial that is shown, so that Back, a reload and a copied link all name it.
function settle() {
  const named = document.getElementById("main").dataset.address;
  if (named || document.querySelector(".refusal")) history.replaceState(null, "", named ?? location.href);
  fillInFields();
  guard();
}

addEventListener("DOMContentLoaded", () => {
  setTimeout(keepUp, document.getElementById("main").dataset.pulse ? PULSE_MS : 0);
  settle();
  showHits();
});

// After Back, a browser may show a menu as it was left, and not as the address has it.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of all("[data-instant]")) form.reset();
});
