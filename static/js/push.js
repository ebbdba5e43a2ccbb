// Turns push on in this browser, and marks which of the listed browsers this is.

import { clearProblems, showProblems } from "./problems.js";

const form = document.getElementById("push");
// Push needs no page in the worker's scope, so the default scope, its own folder, serves under any path prefix.
const WORKER = new URL("push-worker.js", import.meta.url);
const key = Uint8Array.from(atob(form.dataset.key.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));

async function activeWorker() {
  const registration = await navigator.serviceWorker.register(WORKER);
  const worker = registration.active ?? registration.installing ?? registration.waiting;
  while (worker.state !== "activated") {
    if (worker.state === "redundant") throw new Error("Its service worker did not start.");
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  }
  return registration;
}

async function subscribe() {
  if ((await Notification.requestPermission()) !== "granted") {
    throw new Error("Allow notifications for this site in the browser's settings, then try again.");
  }
  const { pushManager } = await activeWorker();
  // One that the server doesn't list has ended, or is for an earlier key.
  await (await pushManager.getSubscription())?.unsubscribe();
  const { endpoint, keys } = (await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: key })).toJSON();
  for (const [name, value] of Object.entries({ endpoint, ...keys })) form.elements[name].value = value;
  htmx.trigger(form, "subscribed");
}

async function ownRow() {
  const registration = await navigator.serviceWorker.getRegistration(WORKER);
  const subscription = await registration?.pushManager.getSubscription();
  if (!subscription) return null;
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(subscription.endpoint));
  const id = Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
  return document.querySelector(`[data-browser="${id}"] [data-this-browser]`);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  clearProblems(form);
  subscribe().catch((error) => showProblems(form, [{ message: `Push could not be turned on. ${error.message}` }]));
});

if ("serviceWorker" in navigator && "PushManager" in window) {
  ((await ownRow().catch(() => null)) ?? form).hidden = false;
} else {
  document.getElementById("push-unavailable").hidden = false;
}
