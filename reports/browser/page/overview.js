// The first page, and the page of a folder.

/** @param {string} title @param {string} figure @param {Child} picture @param {Child} caption */
function card(title, figure, picture, caption) {
  return h('div', 'card', h('h2', '', title), h('p', 'big', figure), picture, h('p', 'caption', caption));
}

/** @param {Totals} totals */
function coverageCards(totals) {
  return ['Lines', 'Functions', 'Branches'].map((title, at) => {
    const [hit, all] = totals.slice(2 * at);
    if (all === 0) return card(title, '–', bar([], 1), 'none are known');
    return card(title, percent(hit, all), bar([['ran', hit]], all), [h('b', '', grouped(hit)), ` of ${grouped(all)}`]);
  });
}

/** @param {Work} [work] Adds each kind's share of it. */
function workLegend(work) {
  const kinds = /** @type {const} */ (['user', 'kernel', 'interrupt']).filter((kind) => !work || work[kind] > 0);
  return kinds.map((kind) =>
    h('span', 'key', h('span', `swatch ${kind}`), work && [h('b', '', percent(work[kind], allWork(work))), ' '], kind));
}

function runHeading() {
  const [first] = index.runs;
  const kernels = [...new Set(index.runs.map((run) => `Linux ${run.kernel}`))];
  const isOneCommand = index.runs.every((run) => run.command === first.command);
  const facts = index.runs.length === 1
    ? [`Run ${first.number}${first.name ? `: ${first.name}` : ''}`, `Exit status ${first.status}`]
    : [`Runs ${index.runs.slice(0, 12).map((run) => run.number).join(', ')}${index.runs.length > 12 ? '…' : ''}`];
  return h('header', 'heading',
    isOneCommand
      ? h('h1', { class: 'command', title: first.command }, first.command)
      : h('h1', '', counted(index.runs.length, 'run')),
    h('p', '',
      [...facts, ...kernels].map((fact) => h('span', 'chip', fact)),
      index.selection.map((option) => h('span', 'chip code', option))));
}

/** @param {TreeNode} folder @param {TreeNode[]} nodes Any below it. @param {number} [limit] */
function folderTable(folder, nodes, limit) {
  /** @param {TreeNode} node */
  const name = (node) => node.path.slice(folder.path.length).replace(/(?!^)\/$/, '');
  /** @type {Column<TreeNode>[]} */
  const columns = [
    {
      title: 'Name',
      kind: 'name',
      key: (node) => (node.file === null ? '0' : '1') + name(node),
      cell: (node) => h('a', { class: node.file === null ? 'folder' : 'file', href: sourceLink(node.path) }, name(node)),
    },
    countColumn('Lines run', (node) => node.totals[0]),
    ...coverageColumns((/** @type {TreeNode} */ node) => node.totals),
  ];
  return table(nodes, columns, { sortBy: 1, limit, filter: limit ? undefined : 'Filter by name' });
}

function hottestTable() {
  /** @type {Column<[number, FunctionRow]>[]} */
  const columns = [
    {
      title: 'Function',
      kind: 'name',
      key: ([, row]) => row[0],
      cell: ([module, row]) => [functionLink(row, module), h('small', '', index.modules[module].name)],
    },
    countColumn('Calls', ([, row]) => row[1]),
    instructionsColumn(([, row]) => row[2], allWork(index), relativeBar(index.hottest, ([, row]) => row[2])),
  ];
  return table(index.hottest, columns, { sortBy: 2 });
}

/** @param {NonNullable<IndexPiece['comparison']>} comparison */
function differencesPanel({ names, files }) {
  /** @param {Difference} row */
  const path = ([file]) => (typeof file === 'string' ? file : index.files[file][0]);
  /** @type {Column<Difference>[]} */
  const columns = [
    {
      title: 'File',
      kind: 'name',
      key: path,
      cell: (row) => (typeof row[0] === 'string' ? path(row) : h('a', { class: 'file', href: sourceLink(path(row)) }, path(row))),
    },
    countColumn(`− Only in ${names[0]}`, (row) => row[1]),
    countColumn(`+ Only in ${names[1]}`, (row) => row[2]),
  ];
  const [first, second] = /** @type {const} */ ([1, 2]).map((side) => files.reduce((sum, row) => sum + row[side], 0));
  const title = `${counted(second, 'line')} ran only in ${names[1]}, and ${grouped(first)} only in ${names[0]}`;
  return panel(title, `All other figures are of ${names[1]}`, table(files, columns, { sortBy: 2, limit: 15, filter: 'Filter by path' }));
}

/** @returns {View} */
function overviewView() {
  const top = treeTop();
  const work = allWork(index);
  // The top level is often just the kernel and libc, which the modules already show.
  const isShallow = top.children.length < 10;
  const folders = top.children.flatMap((node) => (isShallow && node.file === null ? node.children : [node]));
  /** @param {string} href @param {string} text */
  const link = (href, text) => h('a', { href }, text);
  const node = h('div', 'page',
    runHeading(),
    index.warnings.slice(0, 10).map((warning) => h('p', 'notice', warning)),
    index.comparison && differencesPanel(index.comparison),
    h('div', 'cards',
      card('Instructions', grouped(work), workBar(index, work), workLegend(index)),
      coverageCards(top.totals)),
    treemapPanel(top),
    panel('Modules', link('#modules', counted(index.modules.length, 'module')), modulesTable(10)),
    top.children.length > 0 &&
      panel('Source', link(sourceLink(top.path), counted(index.files.length, 'file')), folderTable(top, folders, 10)),
    h('div', 'pair',
      index.hottest.length > 0 && panel('Busiest functions', null, hottestTable()),
      panel('Busiest processes', link('#processes', counted(index.processes, 'process', 'processes')), busiestTable())));
  return { title: index.runs.length === 1 ? index.runs[0].command : 'Overview', tab: 'overview', node };
}

/** @param {TreeNode} folder @returns {View} */
function folderView(folder) {
  const content = folder.children.length === 0
    ? h('p', 'notice', ['No module has debug info, so there is no source to show. See ', h('a', { href: '#modules' }, 'the modules'), '.'])
    : [h('div', 'cards', coverageCards(folder.totals)), treemapPanel(folder), h('section', 'panel', folderTable(folder, folder.children))];
  const node = h('div', 'page', h('header', 'heading', breadcrumbs(folder)), content);
  return { title: folder.name, tab: 'source', node, keys: upKey(folder) };
}
