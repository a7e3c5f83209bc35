// Builds and updates elements. Strings only ever become text nodes.

/** @typedef {Node | string | false | null} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} [attributes]
 * @param {Child[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const node = withAttributes(document.createElement(tag), attributes);
  node.append(...toNodes(children));
  return node;
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string>} attributes
 */
export const shape = (tag, attributes) => withAttributes(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes);

/**
 * @param {Record<string, string>} attributes
 * @param {() => unknown} onClick
 * @param {Child[]} children
 */
export function button(attributes, onClick, ...children) {
  const node = element('button', { type: 'button', ...attributes }, ...children);
  node.addEventListener('click', onClick);
  return node;
}

/** @param {string} state */
export const stateBadge = (state) => element('span', { class: `badge ${state}` }, state);

/** @param {import('./api.js').Destination} destination */
export function destinationLabel({ exchange, routing_key }) {
  /** @type {(name: string, ifEmpty: string) => Node} */
  const part = (name, ifEmpty) => (name ? element('bdi', { class: 'name' }, name) : element('span', { class: 'hint' }, ifEmpty));
  return element('span', {}, part(exchange, 'default'), element('span', { class: 'hint' }, ' → '), part(routing_key, 'no key'));
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function byIdAs(id, kind) {
  const node = document.getElementById(id);
  if (!(node instanceof kind)) throw new Error(`the page has no ${kind.name} #${id}`);
  return node;
}

/** @param {string} id */
export const byId = (id) => byIdAs(id, HTMLElement);

/**
 * @param {string} id
 * @param {() => unknown} handle
 */
export function onSubmit(id, handle) {
  byId(id).addEventListener('submit', (event) => {
    event.preventDefault();
    handle();
  });
}

/**
 * Sets a parent's children but keeps those that are the same, so that a refresh takes away neither
 * focus nor a selection. A kept element keeps its listeners: put what they depend on in `data-key`.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const wanted = toNodes(children);
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(fresh);
    else if (old.cloneNode().isEqualNode(fresh.cloneNode())) update(old, ...fresh.childNodes);
    else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * Shows why a part is empty or out of date; nothing, for an empty text.
 * @param {string} id
 * @param {string} text
 */
export function showNote(id, text, isError = false) {
  update(byId(id), text);
  byId(id).classList.toggle('error', isError);
}

/**
 * @template {Element} Kind
 * @param {Kind} node
 * @param {Record<string, string>} attributes
 */
function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** @param {Child[]} children */
function toNodes(children) {
  return children.flatMap((child) => (child ? [typeof child === 'string' ? document.createTextNode(child) : child] : []));
}
