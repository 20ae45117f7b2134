// The list of events, and their counts over time.

import { api, h, repeat } from "./common.js";

const PAGE = 48;
const HOUR = 3600000;
const TYPES = ["cross", "enter", "dwell", "exit", "offline", "online", "record-offline", "record-online", "disk-full"];
// Each period's number of bars, and a bar's milliseconds.
const PERIODS = { hour: [60, HOUR / 60], day: [48, HOUR / 2], week: [56, 3 * HOUR], month: [60, 12 * HOUR] };

const when = (time) => new Date(time).toLocaleString();

/** The filters live in the address, so that a view can be bookmarked. */
async function filters(query, signal, ...more) {
  const names = (await api("cameras", { signal })).map((camera) => camera.name);
  const text = (name) => h("input", { name, placeholder: `Any ${name}`, "aria-label": name, value: query.get(name) ?? "" });
  const change = ({ currentTarget }) => {
    const given = [...new FormData(currentTarget)].filter(([, value]) => value);
    location.hash = `${location.hash.split("?")[0]}?${new URLSearchParams(given)}`;
  };
  const cameras = [...new Set([...names, ...query.getAll("camera")])];
  return h("form", { class: "row", change }, choice(query, "camera", cameras, "Any camera"), text("label"), text("rule"), more);
}

function choice(query, name, values, any) {
  return h("select", { name, "aria-label": name }, any && h("option", { value: "" }, any),
    values.map((value) => h("option", { value, selected: query.get(name) === value && "" }, value)));
}

function describe({ type, label, track, rule, direction, reason, region }) {
  const attributes = Object.values(region?.attributes ?? {}).map((it) => it.label);
  return [...attributes, label, track && `#${track}`, type, rule, direction, reason && `(${reason})`].filter(Boolean).join(" ");
}

async function open(id) {
  const event = await api(`events/${id}`);
  // The clip starts two seconds ahead of the event.
  const start = Math.max(0, event.offset / 1000 - 2);
  const dialog = h("dialog", { close: () => dialog.remove() },
    event.clip
      ? h("video", { src: `.${event.clip}#t=${start}`, poster: event.snapshot && `.${event.snapshot}`, controls: "", autoplay: "", playsinline: "" })
      : event.snapshot && h("img", { src: `.${event.snapshot}`, alt: "" }),
    h("div", { class: "row" }, describe(event), h("small", {}, when(event.time)),
      event.clip ? h("a", { href: `.${event.clip}`, download: `${id}.mp4` }, "Download") : h("small", {}, "No clip, or not yet"),
      h("button", { click: () => dialog.close() }, "Close")));
  document.querySelector("main").append(dialog);
  dialog.showModal();
}

function card(event) {
  const image = h("img", { loading: "lazy", alt: "" });
  const keep = h("button", { "aria-pressed": String(Boolean(event.keep)), click: async () => {
    const method = keep.ariaPressed === "true" ? "DELETE" : "PUT";
    keep.ariaPressed = Boolean((await api(`events/${event.id}/keep`, { method })).keep);
  } }, "Keep");
  const element = h("div", { class: "card" },
    h("button", { class: "picture", "aria-label": "Open", click: () => open(event.id) }, image),
    h("div", { class: "row" }, describe(event)),
    h("div", { class: "row" }, h("small", {}, event.camera, h("br"), when(event.time)), keep));
  return { element, image };
}

export async function showEvents(main, query, signal) {
  const wanted = new URLSearchParams([...query, ["limit", PAGE]]);
  const moment = (name) => {
    if (query.has(name)) wanted.set(name, new Date(query.get(name)).toISOString());
    return h("label", {}, `${name} `, h("input", { name, type: "datetime-local", value: query.get(name) ?? "" }));
  };
  const kept = h("label", {}, h("input", { name: "keep", type: "checkbox", value: "true", checked: query.has("keep") && "" }), " Kept");
  const form = await filters(query, signal, choice(query, "type", TYPES, "Any type"), moment("from"), moment("to"), kept);
  const [cards, grid, none] = [new Map(), h("div", { class: "grid" }), h("small", { hidden: "" }, "No event matches.")];
  let events = [];

  function render(page) {
    const shown = new Map(events.map((event) => [event.id, cards.get(event.id) ?? card(event)]));
    for (const [id, { element }] of cards) if (!shown.has(id)) element.remove();
    cards.clear();
    events.forEach((event, index) => {
      const { element, image } = cards.set(event.id, shown.get(event.id)).get(event.id);
      if (event.snapshot && !image.src) image.src = `.${event.snapshot}`;
      if (grid.children[index] !== element) grid.insertBefore(element, grid.children[index] ?? null);
    });
    [older.hidden, none.hidden] = [page.length < PAGE, events.length > 0];
  }

  const older = h("button", { hidden: "", click: async () => {
    const page = await api(`events?${wanted}&before=${events.at(-1).id}`, { signal });
    events = events.concat(page.filter((event) => !cards.has(event.id)));
    render(page);
  } }, "Older");
  main.append(form, grid, h("div", { class: "row" }, older, none));
  // The list follows new events, but holds still for one who has scrolled down.
  repeat(signal, 1500, async () => {
    if (events.length && (scrollY > 0 || events.length > PAGE)) return;
    render((events = await api(`events?${wanted}`, { signal })));
  });
}

function chart(title, counts, from, [bars, step]) {
  const [total, most] = [counts.reduce((sum, it) => sum + it.count, 0), Math.max(...counts.map((it) => it.count))];
  const bar = ({ time, count }) => h("rect", { x: (Date.parse(time) - from) / step + 0.1, y: most - count, width: 0.8, height: count },
    h("title", {}, `${when(time)}: ${count}`));
  return h("section", {}, h("div", { class: "row" }, h("h2", {}, title), `${total} in all`, h("small", {}, `at most ${most} in ${step / 60000} min`)),
    h("svg", { class: "chart", viewBox: `0 0 ${bars} ${most}`, preserveAspectRatio: "none" }, counts.map(bar)),
    h("div", { class: "row axis" }, h("small", {}, when(from)), h("small", {}, when(from + bars * step))));
}

export async function showCounts(main, query, signal) {
  if (!Object.hasOwn(PERIODS, query.get("period"))) query.set("period", "day");
  const [charts, period] = [h("div"), PERIODS[query.get("period")]];
  main.append(await filters(query, signal, choice(query, "period", Object.keys(PERIODS))), charts);
  query.delete("period");
  repeat(signal, 10000, async () => {
    const [bars, step] = period;
    const from = (Math.ceil(Date.now() / step) - bars) * step;
    const counts = await api(`counts?${new URLSearchParams([...query, ["from", new Date(from).toISOString()], ["step", step]])}`, { signal });
    const series = [...Map.groupBy(counts, (it) => `${it.rule}: ${it.direction ?? it.type}`)].sort();
    charts.replaceChildren(...series.map(([title, all]) => chart(title, all, from, period)));
    if (!series.length) charts.append(h("small", {}, "Nothing has crossed a line or entered a zone in this period."));
  });
}
