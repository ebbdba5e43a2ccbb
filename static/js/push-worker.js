// Shows a pushed notice, and opens the Inbox on a click. It handles no request.

addEventListener("install", () => skipWaiting());

addEventListener("push", (event) => {
  const { text, link } = event.data.json();
  // The origin is this worker's, since that is where the user is signed in.
  const { pathname, hash } = new URL(link);
  const data = location.origin + pathname + hash;
  // The tag makes a notice that arrives twice show once. A test has none.
  event.waitUntil(registration.showNotification("Retinue", { body: text, icon: "../icon.svg", tag: hash, data }));
});

addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(clients.openWindow(event.notification.data));
});
