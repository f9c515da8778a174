// Search over the clusters' names and terms, and the names and ids of the nodes on the page.

function startSearch() {
  const input = byId("search"), panel = byId("found"), list = byId("results"), note = byId("searched");
  const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  let texts = null, current = -1;

  // A match of a whole part of a name ranks above one at the start of a word, and that above one inside a word.
  function closeness(text, query) {
    const at = text.indexOf(query);
    return at < 0 ? 0 : text.split(" · ").includes(query) ? 3 : at === 0 || /[^\p{L}\p{N}]/u.test(text[at - 1]) ? 2 : 1;
  }

  function best(rows, query, weight) {
    const words = query.split(/\s+/), found = [];
    rows.forEach(([name, more], place) => {
      if (!words.every((word) => name.includes(word) || more.includes(word))) return;
      found.push([Math.max(closeness(name, query), closeness(more, query) - 1.5), place]);
    });
    return found.sort((a, b) => b[0] - a[0] || weight(b[1]) - weight(a[1])).map(([, place]) => place);
  }

  function option(cluster, name, detail, choose) {
    const made = element("li", { choose }, cluster.level > 0 && swatch(cluster), element("bdi", {}, name), element("bdi", { className: "dim" }, detail));
    made.setAttribute("role", "option");
    return made;
  }

  function search() {
    const query = folded(input.value).trim();
    texts ??= {
      clusters: clusters.map((cluster) => [cluster.name, [...cluster.terms, ...cluster.best_connected_names, ...cluster.typical_names].join("\n")].map(folded)),
      nodes: nodes.name.map((name, node) => [name, nodes.id[node]].map(folded)),
    };
    const isRepeat = (cluster) => cluster.parent.level && cluster.size === cluster.parent.size;
    const groups = query ? best(texts.clusters, query, (place) => clusters[place].size).map((place) => clusters[place]).filter((cluster) => !isRepeat(cluster)) : [];
    const members = query ? best(texts.nodes, query, (node) => nodes.degree[node]) : [];
    const ofClusters = groups.slice(0, 6).map((cluster) => option(cluster, cluster.name, `cluster of ${count(cluster.size)}`, () => select(cluster)));
    const ofNodes = members.slice(0, 8).map((node) => option(homeOf(node), nodes.name[node], homeOf(node).level ? `in ${homeOf(node).name}` : "", () => selectNode(node)));
    const isNamed = (rows, place) => rows[place]?.[0].includes(query), isExact = texts.nodes[members[0]]?.includes(query);
    const nodesLead = !isNamed(texts.clusters, clusters.indexOf(groups[0])) || (isExact && query.length > 0 && !groups[0].terms.some((term) => folded(term) === query));
    list.replaceChildren(...(nodesLead ? [...ofNodes, ...ofClusters] : [...ofClusters, ...ofNodes]));
    const sample = nodeCount < data.total ? ` Only a sample of ${count(nodeCount)} nodes is on this page; levels.parquet has all.` : "";
    note.textContent = `Found ${plural(groups.length, "cluster")} and ${plural(members.length, "node")}.${sample}`;
    show(query !== "");
    mark(0);
  }

  function show(isShown) {
    panel.hidden = !isShown;
    input.setAttribute("aria-expanded", isShown);
  }

  function mark(place) {
    current = (place + list.children.length) % list.children.length;
    [...list.children].forEach((made, at) => {
      made.id = `result-${at}`;
      made.setAttribute("aria-selected", at === current);
    });
    input.setAttribute("aria-activedescendant", list.children[current]?.id ?? "");
  }

  function choose(made) {
    if (!made) return;
    show(false);
    made.choose();
  }

  input.oninput = input.onclick = search;
  input.onblur = () => show(false);
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) panel.hidden ? search() : mark(current + step);
    else if (event.key === "Enter" && !panel.hidden) choose(list.children[current]);
    else return;
    event.preventDefault();
  };
  panel.onmousedown = (event) => event.preventDefault(); // the input keeps the focus
  list.onclick = (event) => choose(event.target.closest("li"));
}
