// Sortable tables, and the columns that several of them have.

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {{sortBy: number, limit?: number, filter?: string}} options `filter` labels a search of the first column.
 */
function table(rows, columns, { sortBy, limit = 100, filter }) {
  const isText = () => rows.length > 0 && typeof columns[sortBy].key(rows[0]) === 'string';
  let ascending = isText();
  const body = h('tbody', '');
  const input = h('input', { 'type': 'search', 'class': 'filter', 'placeholder': filter ?? '', 'aria-label': filter ?? '' });
  const more = button('', () => {
    limit += 500;
    draw();
  });
  more.className = 'more';
  const headings = columns.map((column, number) => h('th', { class: column.kind, scope: 'col' }, button(column.title, () => {
    const isSame = number === sortBy;
    sortBy = number;
    ascending = isSame ? !ascending : isText();
    draw();
  })));

  function draw() {
    const words = input.value.toLowerCase();
    const shown = rows
      .filter((row) => !words || String(columns[0].key(row)).toLowerCase().includes(words))
      .map((row) => ({ row, key: columns[sortBy].key(row) }))
      .sort((a, b) => (a.key === b.key ? 0 : a.key < b.key === ascending ? -1 : 1));
    body.replaceChildren(...shown.slice(0, limit).map(({ row }) =>
      h('tr', '', columns.map((column) => h('td', column.kind, column.cell(row))))));
    headings.forEach((heading, number) => {
      heading.setAttribute('aria-sort', number !== sortBy ? 'none' : ascending ? 'ascending' : 'descending');
    });
    more.hidden = shown.length <= limit;
    more.textContent = `Show more: ${grouped(limit)} of ${grouped(shown.length)} are shown`;
  }

  input.addEventListener('input', draw);
  draw();
  const hasFilter = filter !== undefined && rows.length > 15;
  return h('div', 'table', hasFilter && input, h('table', '', h('thead', '', h('tr', '', headings)), body), more);
}

/** @param {number} hit @param {number} all */
function tallyCell(hit, all) {
  if (all === 0) return h('span', 'faint', '–');
  const counts = h('span', 'counts', `${grouped(hit)} / ${grouped(all)}`);
  return h('span', 'tally', h('span', hit ? 'share' : 'share faint', percent(hit, all)), counts, bar([['ran', hit]], all));
}

/** @template Row @param {(row: Row) => Totals} totalsOf @returns {Column<Row>[]} */
function coverageColumns(totalsOf) {
  return ['Lines', 'Functions', 'Branches'].map((title, number) => {
    /** @param {Row} row */
    const tally = (row) => totalsOf(row).slice(2 * number, 2 * number + 2);
    return {
      title,
      kind: 'meter',
      key: (row) => (tally(row)[1] ? tally(row)[0] / tally(row)[1] : -1),
      cell: (row) => tallyCell(tally(row)[0], tally(row)[1]),
    };
  });
}

/** @template Row @param {string} title @param {(row: Row) => number} countOf @returns {Column<Row>} */
function countColumn(title, countOf) {
  return { title, kind: 'number', key: countOf, cell: (row) => h('span', countOf(row) ? '' : 'faint', grouped(countOf(row))) };
}

/**
 * @template Row
 * @param {(row: Row) => number} countOf
 * @param {number} whole
 * @param {(row: Row) => HTMLElement} [barOf]
 * @returns {Column<Row>}
 */
function instructionsColumn(countOf, whole, barOf = (row) => bar([['work', countOf(row)]], whole)) {
  return {
    title: 'Instructions',
    kind: 'meter',
    key: countOf,
    cell: (row) => h('span', 'tally',
      h('span', countOf(row) ? 'share' : 'share faint', percent(countOf(row), whole)),
      h('span', 'counts', grouped(countOf(row))),
      barOf(row)),
  };
}

/**
 * For rows that are all a small share of the whole: the largest fills its bar.
 * @template Row @param {Row[]} rows @param {(row: Row) => number} countOf
 */
function relativeBar(rows, countOf) {
  const most = rows.reduce((most, row) => Math.max(most, countOf(row)), 0);
  return (/** @type {Row} */ row) => bar([['work', countOf(row)]], most);
}

/** To its source, or else its disassembly. @param {FunctionRow} row @param {number} module */
function functionLink([name, , , file, line, listing], module) {
  const href = file !== null ? sourceLink(index.files[file][0], line) : listing && listingLink(module, ...listing);
  return href === null ? h('span', { class: 'code', title: name }, name) : h('a', { class: 'code', title: name, href }, name);
}
