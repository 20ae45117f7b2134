// What all views share. Text reaches the page only as text nodes, never as markup.

export class Unauthorized extends Error {}

const SVG = new Set(["svg", "polygon", "polyline", "circle", "rect", "title"]);

/** Makes an element. A function among its attributes listens to the event of that name. */
export function h(tag, attributes = {}, ...children) {
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, (event) => attempt(() => value(event)));
    else if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child !== undefined && child !== false));
  return element;
}

export async function api(path, { method = "GET", body, signal } = {}) {
  const headers = { "Content-Type": "application/json" };
  const reply = await fetch(`api/${path}`, { method, headers, signal, body: JSON.stringify(body) });
  const text = await reply.text();
  const value = reply.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : text;
  if (!reply.ok) throw new (reply.status === 401 ? Unauthorized : Error)(value.error ?? text, { cause: value });
  const missing = reply.headers.get("Cudavision-Missing");
  if (missing !== null) notify("pods", missing && `These pods did not answer, so their part is missing: ${missing}`);
  return value;
}

const notices = new Map();

/** Shows a text at the top, in place of the last one on that subject. */
export function notify(subject, text) {
  notices.set(subject, text);
  const notice = document.getElementById("notice");
  notice.textContent = [...new Set(notices.values())].filter(Boolean).join(" · ");
  notice.hidden = !notice.textContent;
}

export async function attempt(work, subject = "action") {
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") notify(subject, error.message);
  }
}

/** Repeats `work` until the view is left, but not while the page is out of sight. */
export async function repeat(signal, period, work) {
  while (!signal.aborted) {
    if (!document.hidden) await attempt(() => work().then(() => notify(work, "")), work);
    await new Promise((resolve) => setTimeout(resolve, period));
  }
  notify(work, "");
}

export const cameraPath = (name) => `cameras/${encodeURIComponent(name)}`;

export const isSound = (camera) => camera.connection === "playing" && !camera.record_reason;

export function showState(element, camera) {
  element.dataset.connection = isSound(camera) ? "playing" : "faulty";
  const cause = camera.reason ? `: ${camera.reason}` : "";
  const unrecorded = camera.record_reason ? `, but not recorded: ${camera.record_reason}` : "";
  const text = camera.connection === "playing" ? `${camera.rate} frames/s${unrecorded}` : camera.connection + cause;
  if (element.textContent !== text) element.textContent = text;
}
