// The card of the selected cluster.

function nodeFacts(node) {
  const side = data.sides[+(node >= data.firstTarget)];
  const degree = data.hasEdges && `${data.isWeighted ? "weighted degree" : "degree"} ${count(nodes.degree[node])}`;
  return [side, nodes.id[node] && `id ${nodes.id[node]}`, degree].filter(Boolean).join(" · ");
}

// A term's value inside and outside. Numbers get enough decimals to show two digits of their difference.
function termValues({ is_share: isShare, inside, outside }) {
  const values = [inside, outside].map((value) => value ?? NaN), gap = Math.abs(values[0] - values[1]);
  if (isShare) return values.map(percent);
  if (!gap || values.some((value) => Math.abs(value) >= 1e15)) return values.map((value) => value.toPrecision(4));
  const digits = Math.min(Math.max(1 - Math.floor(Math.log10(gap)), 0), 12);
  const format = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  // A year has no comma, and a rounded zero no sign.
  return values.map((value) => (+value.toFixed(digits) + 0).toLocaleString("en-US", { ...format, useGrouping: Math.abs(value) >= 1e4 }));
}

function startCard() {
  const card = byId("card"), text = (value) => element("bdi", {}, value);
  const dim = (...children) => element("span", { className: "dim" }, ...children);
  const part = (title, ...children) => element("div", { className: "part" }, element("h4", {}, title), ...children);
  const figure = (value, name) => element("div", {}, element("b", {}, value), dim(name));
  const cell = (tag, value) => element(tag, { className: "n" }, value);

  function link(cluster, note) {
    return element("button", { className: "link", onclick: () => select(cluster) }, swatch(cluster), text(cluster.name), dim(note));
  }

  function chips(cluster, names) {
    return element("div", { className: "chips" }, names.map((name) => {
      const node = cluster.members.find((member) => nodes.name[member] === name);
      if (node === undefined) return element("span", { className: "chip" }, text(name));
      return element("button", { className: "chip", onclick: () => selectNode(node) }, text(name));
    }));
  }

  function side(cluster, type, end) {
    const size = cluster[`${end}_size`], names = cluster[`${end}_best_connected_names`];
    return part([`${count(size)} of type `, text(type), size > names.length && ", led by"], chips(cluster, names));
  }

  function terms(cluster) {
    const others = cluster.parent.level && cluster.parent.size > 1.2 * cluster.size ? "siblings" : "others";
    const head = element("tr", {}, element("th", {}, "Stands out by"), cell("th", "here"), cell("th", others));
    const rows = cluster.term_details.map((details, at) => {
      const [inside, outside] = termValues(details), word = cluster.terms[at];
      // Two columns may have the same word.
      const isRepeated = cluster.terms.indexOf(word) !== cluster.terms.lastIndexOf(word);
      const term = element("td", { className: "name", title: details.feature }, text(isRepeated ? details.feature : word));
      return element("tr", {}, term, cell("td", element("b", {}, inside)), cell("td", dim(outside)));
    });
    return element("table", { className: "terms" }, head, rows);
  }

  function nearest(cluster) {
    return part(data.hasEdges ? "Linked to, by share of its edges" : "Nearest", cluster.nearest.map((id, at) => {
      const other = clusterAt(cluster.level, id), note = data.hasEdges ? percent(cluster.nearest_shares[at]) : "";
      return other ? link(other, note) : element("div", { className: "link" }, text(`Cluster ${id}`), dim(note));
    }));
  }

  function change({ change: { change: kind, size_before: before, stayed, moved_in: movedIn, moved_out: movedOut, came, went, related } }) {
    const flows = [[stayed, "stayed"], [movedIn, "moved in"], [came, "new"], [movedOut, "moved out"], [went, "gone"]];
    const said = { kept: "Kept", born: "New", split: "Split", merged: "Merged" }[kind];
    return part("Since the earlier run", element("p", {},
      element("b", {}, said), related.length > 0 && ` (with cluster ${related.join(", ")})`, before > 0 && `, from ${plural(before, "node")}`, ": ",
      flows.filter(([number]) => number).map(([number, words]) => `${count(number)} ${words}`).join(", "), "."));
  }

  function overview() {
    const largest = clusters.filter((cluster) => cluster.level === data.chosen).sort((a, b) => b.size - a.size);
    return [
      element("h3", {}, largest.length > 1 ? "The largest clusters" : "The cluster"),
      element("p", { className: "help" }, "Choose one here, on the map or in the tree."),
      ...largest.slice(0, 14).map((cluster) => link(cluster, count(cluster.size))),
    ];
  }

  function describe(cluster, node) {
    const trail = [root, ...ancestors(cluster.parent)].filter((above) => !above.level || above.size > cluster.size);
    const inner = parts(cluster);
    return [
      element("nav", { ariaLabel: "Larger clusters" }, trail.map((above) => element("button", { onclick: () => select(above) }, text(above.name)))),
      node >= 0 && element("p", { className: "found" }, element("b", {}, text(nodes.name[node])), dim(nodeFacts(node)), dim("belongs to")),
      element("h3", {}, swatch(cluster), text(cluster.name)),
      element("p", { className: "help" }, `Cluster ${cluster.cluster}`, data.counts.length > 1 && ` of level ${cluster.level}`, ` · ${percent(cluster.size / data.total)} of all nodes`),
      element("div", { className: "figures" },
        figure(count(cluster.size), cluster.size === 1 ? "node" : "nodes"),
        cluster.edges_inside !== null && figure(percent(cluster.edges_inside), "edges inside"),
        figure(cluster.confidence.toFixed(2), "confidence")),
      cluster.change && change(cluster),
      cluster.terms.length > 0 && terms(cluster),
      ...data.sides.map((type, at) => side(cluster, type, ["source", "target"][at])),
      !data.sides.length && cluster.best_connected_names.length > 0 && part("Best connected", chips(cluster, cluster.best_connected_names)),
      part("Typical members", chips(cluster, cluster.typical_names)),
      cluster.label_share > 0 && part("Commonest label", element("p", {}, text(cluster.label), dim(` (${percent(cluster.label_share)} of the labelled members)`))),
      cluster.nearest.length > 0 && nearest(cluster),
      inner.length > 0 && part("Largest parts", inner.slice(0, 5).map((child) => link(child, count(child.size)))),
    ];
  }

  function show() {
    const { cluster, node } = selection, hadFocus = card.contains(document.activeElement);
    card.replaceChildren(...(cluster.level ? describe(cluster, node) : overview()).filter(Boolean));
    card.scrollTop = 0;
    if (hadFocus) card.focus({ preventScroll: true });
  }

  selection.listeners.push(show);
  show();
}
