// The tree of clusters, from themes down to communities. Rows are made when their parent is first opened.

function startTree() {
  const tree = byId("tree"), items = new Map(), STEP = 40;

  function item(cluster) {
    const bar = element("i", { className: "share" });
    bar.style.cssText = `width:${(100 * cluster.size) / cluster.parent.children[0].size}%;background:${cluster.colour}`;
    const row = element("div", { className: "row", title: cluster.name },
      element("span", { className: "twist" }), swatch(cluster), element("bdi", {}, cluster.name),
      cluster.change && cluster.change.change !== "kept" && element("span", { className: "badge" }, cluster.change.change),
      element("span", { className: "n dim" }, count(cluster.size)), bar);
    const made = element("li", { tabIndex: -1, cluster }, row);
    made.setAttribute("role", "treeitem");
    made.setAttribute("aria-label", `${cluster.name}, ${plural(cluster.size, "node")}`);
    if (parts(cluster).length) made.setAttribute("aria-expanded", "false");
    items.set(cluster, made);
    return made;
  }

  // List a cluster's parts: some more of them, or as far as a wanted one.
  function fill(list, cluster, wanted) {
    const all = cluster.level ? parts(cluster) : root.children, listed = all.filter((part) => items.has(part)).length;
    const end = Math.max(listed + STEP, all.indexOf(wanted) + 1);
    list.querySelector(":scope > .rest")?.remove();
    list.append(...all.slice(listed, end).map(item));
    const unlisted = cluster.size - all.reduce((sum, part) => sum + part.size, 0), isLong = end < all.length;
    if (!isLong && !unlisted) return;
    const text = isLong ? `Show more (${count(all.length - end)} left)` : `${plural(unlisted, "node")} in smaller clusters`;
    const rest = element("li", { className: `rest${isLong ? " more" : ""}`, tabIndex: -1 }, element("div", { className: "row" }, text));
    rest.setAttribute("role", "treeitem");
    rest.more = () => isLong && (fill(list, cluster), focus(items.get(all[end])));
    list.append(rest);
  }

  function open(made, isOpen = true) {
    if (!made.hasAttribute("aria-expanded")) return;
    made.setAttribute("aria-expanded", isOpen);
    if (made.children[1]) return;
    made.append(element("ul"));
    made.children[1].setAttribute("role", "group");
    fill(made.children[1], made.cluster);
  }

  function focus(made, takesFocus = true) {
    if (!made) return;
    tree.querySelectorAll('[tabindex="0"]').forEach((other) => (other.tabIndex = -1));
    made.tabIndex = 0;
    if (takesFocus) made.focus({ preventScroll: true });
    const row = made.firstChild.getBoundingClientRect(), box = tree.getBoundingClientRect();
    if (row.top < box.top || row.bottom > box.bottom) tree.scrollTop += row.top - box.top - box.height / 3;
  }

  const choose = (made) => (made.cluster ? (open(made), select(made.cluster)) : made.more());
  const isOpen = (made) => made.getAttribute("aria-expanded") === "true";

  tree.onclick = (event) => {
    const made = event.target.closest("li");
    if (!made) return;
    focus(made);
    event.target.closest(".twist") ? open(made, !isOpen(made)) : choose(made);
  };
  tree.onkeydown = (event) => {
    const made = event.target.closest("li"), rows = [...tree.querySelectorAll("li")].filter((row) => row.offsetParent);
    const action = {
      ArrowDown: () => focus(rows[rows.indexOf(made) + 1]),
      ArrowUp: () => focus(rows[rows.indexOf(made) - 1]),
      ArrowRight: () => (isOpen(made) ? focus(made.querySelector("li")) : open(made)),
      ArrowLeft: () => (isOpen(made) ? open(made, false) : focus(made.parentElement.closest("li"))),
      Home: () => focus(rows[0]),
      End: () => focus(rows.at(-1)),
      Enter: () => choose(made),
      " ": () => choose(made),
    }[event.key];
    if (!action || event.altKey) return;
    event.preventDefault();
    action();
  };

  selection.listeners.push(() => {
    tree.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    let made = null;
    for (const cluster of ancestors(selection.cluster)) {
      if (made && cluster.size === made.cluster.size) continue;
      if (made) open(made);
      if (!items.has(cluster)) fill(made?.children[1] ?? tree, made?.cluster ?? root, cluster);
      made = items.get(cluster);
    }
    made?.setAttribute("aria-selected", "true");
    focus(made, false);
  });
  fill(tree, root);
  tree.firstChild.tabIndex = 0;
  // The tree starts open down to the chosen level, if that is short enough to read.
  if (data.counts[data.chosen - 1] <= STEP) {
    for (const [cluster, made] of items) if (parts(cluster)[0]?.level <= data.chosen) open(made);
  }
}
