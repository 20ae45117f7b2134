// One camera, live, and the editor of its rules.

import { api, cameraPath, h, notify, repeat, showState } from "./common.js";

const KINDS = { line: "Line", zone: "Zone", ignore: "Ignored area" };

/** Draws on `svg`, and puts its controls in `panel`. */
async function edit(path, svg, panel, close) {
  const rules = await api(`${path}/rules`);
  const [list, toPaste] = [h("div"), h("div")];
  let [growing, dragged] = [];

  function place(event) {
    const { left, top, width, height } = svg.getBoundingClientRect();
    const fractions = [(event.clientX - left) / width, (event.clientY - top) / height];
    return fractions.map((it) => Math.round(Math.min(Math.max(it, 0), 1) * 1000) / 1000);
  }

  function draw() {
    const shapes = Object.keys(KINDS).flatMap((kind) => rules[kind].map(({ points }) => [
      h("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" },
        h(kind === "line" ? "polyline" : "polygon", { points: points.join(" ") })),
      ...points.map((point) => h("circle", {
        cx: `${point[0] * 100}%`, cy: `${point[1] * 100}%`, r: 6, pointerdown: () => (dragged = point),
      })),
    ]));
    svg.replaceChildren(...shapes.flat());
  }

  function field(rule, key, placeholder, read) {
    const input = ({ target }) => (rule[key] = target.value.trim() ? read(target.value) : undefined);
    return h("input", { placeholder, "aria-label": placeholder, value: [rule[key] ?? []].flat().join(", "), input });
  }

  function refresh() {
    const items = (text) => text.split(",").map((it) => it.trim()).filter(Boolean);
    const row = (kind, rule, index) => h("div", { class: "row" }, KINDS[kind],
      field(rule, "name", "Name", String),
      field(rule, "classes", "Classes: all", items),
      field(rule, "hours", "Hours: always", items),
      kind === "zone" && field(rule, "dwell", "Dwell, in ms", (text) => (isNaN(text) ? text : Number(text))),
      h("button", { click: () => (rules[kind].splice(index, 1), refresh()) }, "Delete"));
    list.replaceChildren(...Object.keys(KINDS).flatMap((kind) => rules[kind].map((it, at) => row(kind, it, at))));
    draw();
  }

  function add(kind) {
    let number = 1;
    while (rules[kind].some((rule) => rule.name === `${kind} ${number}`)) number++;
    rules[kind].push((growing = { name: `${kind} ${number}`, points: [] }));
    refresh();
  }

  async function save() {
    try {
      await api(`${path}/rules`, { method: "PUT", body: rules });
      close();
    } catch (error) {
      if (!error.cause?.toml) throw error;
      toPaste.replaceChildren(h("p", {}, `Not saved, since ${error.message}.`), h("pre", {}, error.cause.toml));
    }
  }

  svg.onpointerdown = (event) => {
    svg.setPointerCapture(event.pointerId);
    if (!dragged && growing) growing.points.push((dragged = place(event)));
    draw();
  };
  svg.onpointermove = (event) => dragged && (Object.assign(dragged, place(event)), draw());
  svg.onpointerup = svg.onpointercancel = () => (dragged = undefined);
  panel.replaceChildren(
    h("div", { class: "row" },
      Object.entries(KINDS).map(([kind, title]) => h("button", { click: () => add(kind) }, `Add ${title.toLowerCase()}`)),
      h("button", { class: "primary", click: save }, "Save"), h("button", { click: close }, "Cancel")),
    h("small", {}, "Add a rule, then click its points on the picture. Drag a point to move it."), list, toPaste);
  refresh();
}

export function showCamera(main, query, signal) {
  const name = query.get("name");
  const [path, image, svg] = [cameraPath(name), h("img", { alt: `${name}, live` }), h("svg")];
  const [state, counts, panel] = [h("small", { class: "state" }), h("div", { class: "row" }), h("div")];
  const stage = h("div", { class: "stage" }, image, svg);
  const events = h("a", { href: `#events?${new URLSearchParams({ camera: name })}` }, "Its events ›");
  main.append(h("div", { class: "row" }, h("h2", {}, name), state, events), stage, counts, panel);

  function close() {
    notify("action", "");
    stage.classList.remove("editing");
    svg.onpointerdown = null;
    svg.replaceChildren();
    const click = () => edit(path, svg, panel, close).then(() => stage.classList.add("editing"));
    panel.replaceChildren(h("button", { click }, "Edit rules"));
  }

  // The stream ends when its address is taken away, so no picture is made for a hidden page.
  const stop = () => image.removeAttribute("src");
  document.addEventListener("visibilitychange", stop, { signal });
  signal.addEventListener("abort", stop);
  image.onerror = stop;
  close();
  repeat(signal, 1000, async () => {
    const camera = await api(path, { signal }).catch((error) => (stop(), Promise.reject(error)));
    showState(state, camera);
    if (camera.connection !== "playing") stop();
    else if (!image.src) image.src = `api/${path}/live.mjpeg?width=1280`;
    counts.replaceChildren(
      ...Object.entries(camera.lines).map(([line, it]) => h("span", {}, `${line}: ${it.left} left, ${it.right} right`)),
      ...Object.entries(camera.zones).map(([zone, count]) => h("span", {}, `${zone}: ${count} inside`)));
  });
}
