// The clusters and nodes of the page, their colours, and what is selected.

const data = JSON.parse(document.getElementById("data").textContent);
const { nodes } = data;

// The rows of a column of numbers, texts, lists or records.
function rowsOf(column) {
  if (column.fields) {
    const fields = Object.entries(column.fields).map(([name, values]) => [name, rowsOf(values)]);
    return fields[0][1].map((_, row) => {
      const record = {};
      for (const [name, values] of fields) record[name] = values[row];
      return record;
    });
  }
  if (!column.lengths) return column;
  const items = rowsOf(column.items);
  let end = 0;
  return column.lengths.map((length) => items.slice(end, (end += length)));
}

// Each has the columns of summary.parquet.
const clusters = rowsOf(data.clusters);
const numbered = new Map(clusters.map((cluster) => [`${cluster.level}-${cluster.cluster}`, cluster]));
const clusterAt = (level, id) => numbered.get(`${level}-${id}`);
const nodeCount = nodes.x.length;
const root = { level: 0, size: data.total, children: [], name: "All clusters", parent: null };
const selection = { cluster: root, node: -1, listeners: [] };

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(share < 0.0995 && share >= 0.0005 ? 1 : 0)}%`;

// Strings among the children become text nodes, so users' text is never read as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

function swatch(cluster) {
  const dot = element("i", { className: "swatch" });
  dot.style.background = cluster.colour;
  return dot;
}

clusters.forEach((cluster, place) => {
  Object.assign(cluster, { name: data.names[place], children: [], members: [], parent: clusterAt(cluster.level - 1, cluster.parent) ?? root });
  cluster.parent.children.push(cluster);
});
for (const change of rowsOf(data.changes ?? [])) clusterAt(change.level, change.cluster).change = change;
[root, ...clusters].forEach((cluster) => cluster.children.sort((a, b) => b.size - a.size));
nodes.home.forEach((home, node) => {
  for (let cluster = clusters[home]; cluster?.level; cluster = cluster.parent) cluster.members.push(node);
});

const homeOf = (node) => clusters[nodes.home[node]] ?? root;
const ancestors = (cluster) => (cluster.level ? [...ancestors(cluster.parent), cluster] : []);
const isWithin = (cluster, other) => other === root || ancestors(cluster).includes(other);

// A cluster that does not split at the next level is the same set of nodes there.
function parts(cluster) {
  while (cluster.children.length === 1 && cluster.children[0].size === cluster.size) cluster = cluster.children[0];
  return cluster.children;
}

// The chosen level gets the colours, unless it has too many clusters to tell apart. Finer ones get shades.
const colourLevel = data.counts.findLastIndex((n, at) => at < data.chosen && (n <= 64 || !at || data.counts[at - 1] < 5)) + 1;
const PALETTE = [
  [218, 66, 56], [28, 86, 56], [160, 58, 41], [352, 68, 58], [266, 50, 62], [191, 70, 46],
  [46, 78, 48], [324, 60, 66], [86, 52, 46], [22, 38, 48], [232, 30, 52], [10, 76, 70],
];
function paint(cluster, tone) {
  cluster.tone = tone;
  cluster.colour = `hsl(${tone[0]} ${tone[1]}% ${tone[2]}%)`;
}
clusters
  .filter((cluster) => cluster.level === colourLevel)
  .sort((a, b) => b.size - a.size)
  .forEach((cluster, rank) => {
    paint(cluster, PALETTE[rank] ?? [(rank * 137.5) % 360, 52, [44, 56, 66][rank % 3]]);
    for (const above of ancestors(cluster)) if (!above.tone) paint(above, cluster.tone);
  });
for (const parent of [root, ...clusters]) {
  const [hue, saturation, lightness] = parent.tone ?? [220, 8, 60];
  parent.children.forEach((child, rank) => {
    const [turn, light] = [0.618, 0.382 * 0.7].map((step) => ((0.5 + rank * step) % 1) - 0.5);
    if (!child.tone) paint(child, [hue + 70 * turn, saturation, Math.min(Math.max(lightness + 30 * light, 34), 72)]);
  });
}

function select(cluster, { node = -1, move = true } = {}) {
  Object.assign(selection, { cluster, node });
  selection.listeners.forEach((listener) => listener(move));
}

const selectNode = (node, move = true) => select(homeOf(node), { node, move });
