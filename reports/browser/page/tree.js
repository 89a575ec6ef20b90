// The tree of source files. A folder that holds only one folder is joined with it.

/** @type {Map<string, TreeNode>} */
const nodesByPath = new Map();

function buildTree() {
  /** @param {string} name @param {string} path @param {TreeNode | null} parent */
  const make = (name, path, parent) => {
    /** @type {TreeNode} */
    const node = { name, path, file: null, parent, children: [], totals: [0, 0, 0, 0, 0, 0] };
    parent?.children.push(node);
    nodesByPath.set(path, node);
    return node;
  };
  const root = make('All sources', '', null);
  index.files.forEach(([path, totals], file) => {
    const names = path.split('/');
    let node = root;
    for (let depth = 0; ; depth++) {
      const sums = node.totals;
      totals.forEach((count, field) => (sums[field] += count));
      if (depth === names.length) break;
      // A folder's path ends in a slash, so an absolute path's first folder is not the root.
      const own = names.slice(0, depth + 1).join('/') + (depth + 1 < names.length ? '/' : '');
      node = nodesByPath.get(own) ?? make(names[depth], own, node);
    }
    node.file = file;
  });
  root.children.forEach(joinLoneFolders);
}

/** @param {TreeNode} node */
function joinLoneFolders(node) {
  while (node.children.length === 1 && node.children[0].file === null) {
    const [only] = node.children;
    Object.assign(node, { name: `${node.name}/${only.name}`, path: only.path, children: only.children });
    nodesByPath.set(only.path, node);
  }
  node.name ||= '/';
  for (const child of node.children) {
    child.parent = node;
    joinLoneFolders(child);
  }
}

/** The deepest folder that holds all the sources. */
function treeTop() {
  const root = /** @type {TreeNode} */ (nodesByPath.get(''));
  return root.children.length === 1 && root.children[0].file === null ? root.children[0] : root;
}

/** @param {TreeNode} node */
function breadcrumbs(node) {
  /** @type {Child[]} */
  const crumbs = [h('strong', '', node.name)];
  for (let above = node.parent; above; above = above.parent) {
    crumbs.unshift(h('a', { href: sourceLink(above.path) }, above.name), h('span', 'slash', '/'));
  }
  return h('h1', 'crumbs', crumbs);
}

/** @param {TreeNode} node @returns {Record<string, () => void>} */
function upKey({ parent }) {
  return parent ? { u: () => (location.hash = sourceLink(parent.path)) } : {};
}
