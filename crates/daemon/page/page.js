// Chooses the view, and shows the wall of cameras.

import { showCamera } from "./camera.js";
import { Unauthorized, api, attempt, cameraPath, h, isSound, notify, repeat, showState } from "./common.js";
import { showCounts, showEvents } from "./events.js";

// A browser opens six connections to a host.
const PICTURES_AT_ONCE = 4;

async function loadPicture({ name, image }, signal) {
  const width = Math.min(1280, 320 * Math.ceil((image.clientWidth * devicePixelRatio) / 320 || 1));
  const reply = await fetch(`api/${cameraPath(name)}/snapshot.jpg?width=${width}`, { signal });
  if (!reply.ok) return;
  const old = image.src;
  image.src = URL.createObjectURL(await reply.blob());
  URL.revokeObjectURL(old);
}

function showWall(main, _, signal) {
  const [cards, inSight] = [new Map(), new Set()];
  const watcher = new IntersectionObserver((changes) => {
    for (const { target, isIntersecting } of changes) inSight[isIntersecting ? "add" : "delete"](target);
  });
  const search = h("input", { type: "search", placeholder: "Name", "aria-label": "Name", input: filter });
  const faulty = h("input", { type: "checkbox", change: filter });
  const [summary, grid] = [h("small"), h("div", { class: "grid wall" })];
  main.append(h("div", { class: "row" }, search, h("label", {}, faulty, " Only faults"), summary), grid);

  function filter() {
    for (const { name, element, sound } of cards.values()) {
      element.hidden = !name.toLowerCase().includes(search.value.toLowerCase()) || (faulty.checked && sound);
    }
  }

  function makeCard(name) {
    const [image, state] = [h("img", { alt: "" }), h("small", { class: "state" })];
    const element = h("a", { class: "card", href: `#camera?${new URLSearchParams({ name })}` },
      h("div", { class: "picture" }, image), h("div", { class: "row" }, name, state));
    watcher.observe(element);
    return { name, element, image, state };
  }

  function drop({ name, element, image }) {
    URL.revokeObjectURL(image.src);
    watcher.unobserve(element);
    inSight.delete(element);
    element.remove();
    cards.delete(name);
  }

  repeat(signal, 1000, async () => {
    const cameras = await api("cameras", { signal });
    const names = new Set(cameras.map((camera) => camera.name));
    for (const card of cards.values()) if (!names.has(card.name)) drop(card);
    const known = cards.size;
    for (const camera of cameras) {
      const card = cards.get(camera.name) ?? makeCard(camera.name);
      cards.set(camera.name, Object.assign(card, { plays: camera.connection === "playing", sound: isSound(camera) }));
      showState(card.state, camera);
      // An old picture would pass for a live one.
      card.image.hidden = !card.plays;
    }
    const order = new Intl.Collator(undefined, { numeric: true }).compare;
    if (cards.size > known) grid.append(...[...names].sort(order).map((name) => cards.get(name).element));
    const playing = cameras.filter((camera) => camera.connection === "playing").length;
    summary.textContent = cameras.length ? `${playing} of ${cameras.length} playing` : "The site file has no [[camera]] yet.";
    filter();
  });
  repeat(signal, 500, async () => {
    const due = [...cards.values()].filter((card) => card.plays && inSight.has(card.element));
    await Promise.all(Array.from({ length: PICTURES_AT_ONCE }, async () => {
      while (due.length) await loadPicture(due.shift(), signal);
    }));
  });
  signal.addEventListener("abort", () => cards.forEach(drop));
}

function showLogin(main) {
  const token = h("input", { type: "password", placeholder: "Token", "aria-label": "Token", autofocus: "" });
  const submit = async (event) => {
    event.preventDefault();
    await api("login", { method: "POST", body: { token: token.value } });
    await show();
  };
  main.append(h("form", { class: "row", submit }, token, h("button", { class: "primary" }, "Sign in")));
}

const VIEWS = { "#camera": showCamera, "#events": showEvents, "#counts": showCounts };
let current;

async function show() {
  current?.abort();
  const { signal } = (current = new AbortController());
  const [main, [name, query]] = [document.querySelector("main"), location.hash.split("?")];
  notify("action", "");
  main.replaceChildren();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash.startsWith(name || "#cameras") ? "page" : null;
  }
  try {
    await api("site", { signal });
  } catch (error) {
    if (error instanceof Unauthorized) return showLogin(main);
    throw error;
  }
  repeat(signal, 2000, async () => {
    const { refusal } = await api("site", { signal });
    notify("site", refusal && `The site runs as it was, since its file was refused: ${refusal}`);
  });
  await (VIEWS[name] ?? showWall)(main, new URLSearchParams(query), signal);
}

addEventListener("hashchange", () => attempt(show));
attempt(show);
