// Annotated disassembly: the drawer that a source line opens to, and the pages of code without lines.

/** Names the way that a conditional jump never went. @param {number} count @param {number | null} taken */
function jumpNote(count, taken) {
  if (taken === null || count === 0) return null;
  if (taken === 0 || taken === count) return h('span', 'chip partial', taken ? 'never fell through' : 'never taken');
  return h('span', 'chip', `taken ${grouped(taken)}, fell through ${grouped(count - taken)}`);
}

/** @param {CodeGroup[]} groups */
function disassembly(groups) {
  return h('div', 'listing', groups.map((group) => [
    h('h3', '', group.function ?? 'Outside any known function', h('small', '', ` ${group.module} ${group.section ?? ''}`)),
    group.rows.map(([address, text, count, taken, faults, isPatched]) => {
      const state = count === 0 ? 'missed' : taken === 0 || taken === count ? 'partial' : 'hit';
      return h('div', { 'class': `instruction ${state}`, 'data-place': `${group.section ?? ''}${address}` },
        h('span', 'count', grouped(count)),
        h('span', { 'class': 'mark', 'role': 'img', 'aria-label': state }, MARKS[state]),
        h('span', 'faint', address),
        h('code', '', text),
        jumpNote(count, taken),
        faults > 0 && h('span', 'chip', counted(faults, 'fault')),
        isPatched === 1 && h('span', 'chip', '† patched'));
    }),
  ]));
}

/** @param {LineDetails | undefined} details @param {string} place As FILE:LINE. */
function drawerContent(details, place) {
  const { code = [], more = 0, runners = [] } = details ?? {};
  const rows = runners.toSorted((a, b) => b[1] - a[1]).map(([runner, count]) => h('li', '',
    runner
      ? h('span', '', runner[0], h('small', '', ` in ${runner[1]}`))
      : h('span', { class: 'faint', title: `ringcov who ${place}` }, 'others: see ringcov who'),
    h('b', '', grouped(count))));
  const none = runners.length > 0
    ? 'The compiler gave this line no instructions of its own: it shares them with the lines around it.'
    : 'None of its instructions ran, or lies close to one that did.';
  return [
    h('section', '', h('h2', '', 'Instructions'), code.length > 0 ? disassembly(code) : h('p', 'faint', none),
      more > 0 && h('p', 'faint', `${grouped(more)} more: see ringcov profile --by instruction`)),
    h('section', 'runners', h('h2', '', 'Processes and phases'), rows.length > 0 ? h('ul', 'breakdown', rows) : h('p', 'faint', 'None')),
  ];
}

/** @param {number} module @param {number} page @param {string} place A section and address to go to. */
function listingLink(module, page, place = '') {
  return `#modules/${module}/${page}/${encodeURIComponent(place)}`;
}

/** @param {number} number @param {number} page @param {string} place @returns {Promise<View>} */
async function listingView(number, page, place) {
  const { name, listingPages } = index.modules[number];
  const listing = disassembly(/** @type {CodeGroup[]} */ (await load(`listing-${number}-${page}`)));
  const up = `#modules/${number}`;
  const node = h('div', 'page',
    h('header', 'heading',
      h('h1', 'crumbs', h('a', { href: up }, name), h('span', 'slash', '›'), h('strong', '', 'Disassembly')),
      h('p', '',
        h('span', 'chip', `Code without source lines, part ${page + 1} of ${listingPages}`),
        page > 0 && h('a', { class: 'chip', href: listingLink(number, page - 1) }, '← Previous'),
        page + 1 < listingPages && h('a', { class: 'chip', href: listingLink(number, page + 1) }, 'Next →'))),
    h('section', 'panel', listing));
  const show = () => {
    const row = listing.querySelector(`[data-place="${CSS.escape(place)}"]`);
    row?.classList.add('current');
    row?.scrollIntoView({ block: 'center' });
  };
  return { title: name, tab: 'modules', node, show, keys: { u: () => (location.hash = up) } };
}
