// A map of the sources: a tile's area is its lines of code, and its colour the share of them that ran.
// The tables say the same in numbers, so the map is left out for the keyboard and screen readers.

const LABEL_HEIGHT = 18;

/**
 * Lays out strips along the shorter side, each for as long as its tiles get squarer.
 * @param {TreeNode[]} nodes The largest first.
 * @param {Box} box
 * @returns {Box[]}
 */
function squarify(nodes, { x, y, width, height }) {
  const scale = (width * height) / nodes.reduce((sum, node) => sum + node.totals[1], 0);
  const areas = nodes.map((node) => node.totals[1] * scale);
  /** @type {Box[]} */
  const boxes = [];
  while (boxes.length < areas.length) {
    const [first, isColumn, side] = [boxes.length, width >= height, Math.min(width, height)];
    let [end, sum, best] = [first, 0, Infinity];
    for (; end < areas.length; end++) {
      const square = ((sum + areas[end]) / side) ** 2;
      const worst = Math.max(areas[first] / square, square / areas[end]);
      if (worst > best) break;
      [sum, best] = [sum + areas[end], worst];
    }
    const thickness = sum / side;
    let offset = 0;
    for (const area of areas.slice(first, end)) {
      const length = area / thickness;
      boxes.push(isColumn
        ? { x, y: y + offset, width: thickness, height: length }
        : { x: x + offset, y, width: length, height: thickness });
      offset += length;
    }
    if (isColumn) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
  }
  return boxes;
}

/** @param {TreeNode} folder @param {Box} space @param {number} depth @param {HTMLElement[]} tiles */
function addTiles(folder, space, depth, tiles) {
  const nodes = folder.children.filter((node) => node.totals[1] > 0).sort((a, b) => b.totals[1] - a.totals[1]);
  squarify(nodes, space).forEach((box, number) => {
    const node = nodes[number];
    const [x, y] = [Math.round(box.x), Math.round(box.y)];
    const [width, height] = [Math.round(box.x + box.width) - x, Math.round(box.y + box.height) - y];
    if (!(width >= 1 && height >= 1)) return;
    const [hit, all] = node.totals;
    const isFolder = node.file === null;
    const isFrame = isFolder && depth < 2 && width > 48 && height > 44;
    if (isFolder && !isFrame && width > 10 && height > 10) {
      addTiles(node, { x, y, width, height }, depth + 1, tiles);
      return;
    }
    const strength = Math.sqrt(hit / all);
    const room = width - 6 - 5.5 * node.name.length;
    const tile = h('a', {
      class: isFrame ? `frame depth-${depth}` : strength > 0.75 ? 'tile lit strong' : hit > 0 ? 'tile lit' : 'tile',
      href: sourceLink(node.path),
      title: `${node.path}\n${percent(hit, all)}: ${grouped(hit)} of ${counted(all, 'line')} ran`,
      tabindex: '-1',
    }, (isFrame || (height > 20 && room > 0)) && node.name, isFrame && room > 44 && h('small', '', ` ${percent(hit, all)}`));
    Object.assign(tile.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
    tile.style.setProperty('--strength', `${100 * strength}%`);
    tiles.push(tile);
    if (isFrame) {
      const inner = { x: x + 3, y: y + LABEL_HEIGHT + 1, width: width - 6, height: height - LABEL_HEIGHT - 4 };
      addTiles(node, inner, depth + 1, tiles);
    }
  });
}

/** @param {TreeNode} folder */
function treemapPanel(folder) {
  if (folder.children.length < 2) return null;
  const map = h('div', { 'class': 'treemap', 'aria-hidden': 'true' });
  map.style.height = `${Math.round(Math.min(520, Math.max(160, 2 * Math.sqrt(folder.totals[1]))))}px`;
  new ResizeObserver(() => {
    /** @type {HTMLElement[]} */
    const tiles = [];
    addTiles(folder, { x: 0, y: 0, width: map.clientWidth, height: map.clientHeight }, 0, tiles);
    map.replaceChildren(...tiles);
  }).observe(map);
  return panel('Map of the source', ['Area is lines of code. Lines that ran: none', h('span', 'scale'), 'all'], map);
}
