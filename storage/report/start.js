// Start the parts, and keep the selected cluster in the address, so that it can be linked to.

byId("explore").hidden = false;
startMap();
startTree();
startCard();
startSearch();

const addressOf = (cluster) => (cluster.level ? `#cluster-${cluster.level}-${cluster.cluster}` : "#");
const addressed = (address) => numbered.get(address.replace("#cluster-", ""));

selection.listeners.push(() => history.replaceState(null, "", addressOf(selection.cluster)));
document.querySelectorAll("[data-cluster]").forEach((name) => {
  const cluster = numbered.get(name.dataset.cluster);
  if (!cluster) return;
  const onclick = () => (select(cluster), byId("explore").scrollIntoView(), byId("card").focus({ preventScroll: true }));
  name.replaceChildren(element("button", { className: "link", onclick }, swatch(cluster), ...name.children));
  name.closest("tr").querySelector(".bar")?.style.setProperty("background", cluster.colour);
});
document.addEventListener("keydown", (event) => {
  if (event.target === byId("search") || event.ctrlKey || event.metaKey) return;
  if (event.key === "/") (event.preventDefault(), byId("search").focus());
  if (event.key === "Escape") select(selection.cluster.parent ?? root);
});
(window.onhashchange = () => addressed(location.hash) && select(addressed(location.hash)))();
