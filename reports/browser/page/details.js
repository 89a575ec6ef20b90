// The pages of modules and of processes.

/** @param {number} [limit] */
function modulesTable(limit) {
  /** @type {Column<[number, Module]>[]} */
  const columns = [
    {
      title: 'Module',
      kind: 'name',
      key: ([, module]) => module.name,
      cell: ([number, module]) => [
        h('a', { href: `#modules/${number}`, title: module.name }, module.name),
        module.advice !== null && h('small', { title: module.advice }, 'no debug info'),
      ],
    },
    instructionsColumn(([, module]) => module.instructions, allWork(index)),
    ...coverageColumns((/** @type {[number, Module]} */ [, module]) => module.totals),
  ];
  return table([...index.modules.entries()], columns, { sortBy: 1, limit, filter: limit ? undefined : 'Filter by name' });
}

/** @returns {View} */
function modulesView() {
  const node = h('div', 'page', h('header', 'heading', h('h1', '', 'Modules')), h('section', 'panel', modulesTable()));
  return { title: 'Modules', tab: 'modules', node };
}

/** @param {number} number @returns {Promise<View>} */
async function moduleView(number) {
  const module = index.modules[number];
  /** @type {ModulePiece} */
  const { functions, files, blocks } = await load(`module-${number}`);
  /** @type {Column<FunctionRow>[]} */
  const functionColumns = [
    {
      title: 'Function',
      kind: 'name',
      key: (row) => row[0],
      cell: (row) => [functionLink(row, number), row[3] !== null && h('small', '', index.files[row[3]][0])],
    },
    countColumn('Calls', (row) => row[1]),
    instructionsColumn((row) => row[2], module.instructions, relativeBar(functions, (row) => row[2])),
  ];
  /** @type {Column<BlockRow>[]} */
  const blockColumns = [
    {
      title: 'Address',
      kind: 'name',
      key: ([section, address]) => `${section ?? ''} ${address.padStart(18)}`,
      cell: ([section, address, , , , page]) => {
        const text = section === null ? address : `${section}+${address}`;
        return page === null ? h('span', 'code', text) : h('a', { class: 'code', href: listingLink(number, page, (section ?? '') + address) }, text);
      },
    },
    countColumn('Bytes', (row) => row[2]),
    countColumn('Count', (row) => row[3]),
    instructionsColumn((row) => row[4], module.instructions, relativeBar(blocks, (row) => row[4])),
  ];
  /** @type {Column<[number, Totals]>[]} */
  const fileColumns = [
    {
      title: 'File',
      kind: 'name',
      key: ([file]) => index.files[file][0],
      cell: ([file]) => h('a', { class: 'file', href: sourceLink(index.files[file][0]) }, index.files[file][0]),
    },
    countColumn('Lines run', ([, totals]) => totals[0]),
    ...coverageColumns((/** @type {[number, Totals]} */ [, totals]) => totals),
  ];

  const whole = allWork(index);
  const share = [h('b', '', percent(module.instructions, whole)), ' of all'];
  const node = h('div', 'page',
    h('header', 'heading',
      h('h1', 'crumbs', h('a', { href: '#modules' }, 'Modules'), h('span', 'slash', '›'), h('strong', '', module.name)),
      h('p', '',
        module.buildId !== null && h('span', 'chip', `Build id ${module.buildId}`),
        module.listingPages > 0 && h('a', { class: 'chip', href: listingLink(number, 0) }, 'Disassembly of code without lines'))),
    module.advice !== null && h('p', 'notice', module.advice),
    h('div', 'cards',
      card('Instructions', grouped(module.instructions), bar([['work', module.instructions]], whole), share),
      coverageCards(module.totals)),
    functions.length > 0 &&
      panel('Functions', null, table(functions, functionColumns, { sortBy: 2, limit: 15, filter: 'Filter by name' })),
    blocks.length > 0 && panel('Blocks outside any known function', 'Addresses are those of objdump -d',
      table(blocks, blockColumns, { sortBy: 3, limit: 15, filter: 'Filter by address' })),
    files.length > 0 && panel('Source files', 'Counting this module alone',
      table(files, fileColumns, { sortBy: 1, limit: 15, filter: 'Filter by path' })));
  return { title: module.name, tab: 'modules', node, keys: { u: () => (location.hash = '#modules') } };
}

/** @param {Process} process */
function processName(process) {
  const kind = { 'process': process.arguments, 'kernel-thread': 'kernel thread', 'idle': 'idle task', 'raw': '' }[process.kind];
  return [h('span', '', process.command), h('small', { title: kind }, kind)];
}

/** @returns {Column<Process>} */
function workColumn() {
  return instructionsColumn(allWork, allWork(index), (process) => workBar(process, allWork(index)));
}

/** @param {string} title @param {(process: Process) => number | null} numberOf @returns {Column<Process>} */
function idColumn(title, numberOf) {
  return { title, kind: 'number', key: (process) => numberOf(process) ?? -1, cell: (process) => String(numberOf(process) ?? '–') };
}

function busiestTable() {
  /** @type {Column<Process>} */
  const name = { title: 'Process', kind: 'name', key: (process) => process.command, cell: processName };
  return table(index.busiest, [name, idColumn('PID', (process) => process.pid), workColumn()], { sortBy: 2 });
}

/** A name that opens to the process's modules. @param {Process} process */
function processDetails(process) {
  const modules = Object.entries(process.modules).sort((a, b) => b[1] - a[1]).map(([number, instructions]) => h('li', '',
    h('a', { href: `#modules/${number}` }, index.modules[Number(number)].name),
    h('span', '', grouped(instructions))));
  return h('details', '', h('summary', '', processName(process)), h('ul', 'breakdown', modules));
}

/** @returns {Promise<View>} */
async function processesView() {
  /** @type {Process[]} */
  const processes = await load('processes');
  /** @type {Column<Process>[]} */
  const columns = [
    { title: 'Process', kind: 'name', key: (process) => `${process.command} ${process.arguments}`, cell: processDetails },
    ...(index.runs.length > 1 ? [idColumn('Run', (process) => process.run)] : []),
    idColumn('PID', (process) => process.pid),
    idColumn('Parent', (process) => process.parent),
    idColumn('Exit', (process) => process.status),
    countColumn('User', (process) => process.user),
    countColumn('Kernel', (process) => process.kernel),
    countColumn('Interrupt', (process) => process.interrupt),
    workColumn(),
  ];
  const node = h('div', 'page',
    h('header', 'heading', h('h1', '', 'Processes'),
      h('p', 'caption', h('span', 'key', 'A row for each address space: from a fork or exec to the next exec or exit.'), workLegend())),
    h('section', 'panel', table(processes, columns, { sortBy: columns.length - 1, filter: 'Filter by command' })));
  return { title: 'Processes', tab: 'processes', node };
}
