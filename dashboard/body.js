// A row's body, with a download for one that cannot be copied from the page.

import { counted } from './format.js';
import { h, html } from './html.js';
import { button } from './parts.js';
import { PayloadBlock } from './payload.js';
import { ApiError, orError } from './request.js';
import { View } from './view.js';

/** @typedef {{table: import('./table.js').Table, row: import('./api.js').Detail}} BodyProps */

/** @extends {View<BodyProps>} */
export class Body extends View {
  #isDownloading = false;
  /** @type {ApiError | null} */
  #error = null;

  /** A plain link could not carry the token. */
  async #download() {
    const { table, row } = this.props;
    if (this.#isDownloading) return;
    this.#isDownloading = true;
    this.redraw();
    const answer = await orError(table.api.content(row.id_text, this.life));
    if (this.life.aborted) return;
    this.#isDownloading = false;
    this.#error = answer instanceof ApiError ? answer : null;
    this.redraw();
    if (answer instanceof ApiError) return;
    const link = document.createElement('a');
    link.href = URL.createObjectURL(new Blob([answer], { type: 'application/octet-stream' }));
    link.download = `${table.place.name}-row-${row.id_text}.${row.binary ? 'bin' : 'txt'}`;
    link.click();
    this.atEnd(() => URL.revokeObjectURL(link.href));
  }

  render() {
    const { row } = this.props;
    const canDownload = row.body_bytes > 0 && (row.binary || row.truncated || row.content === null);
    const controls = canDownload && html`
      ${button(this.#isDownloading ? 'Downloading…' : 'Download', () => this.#download(), { class: 'link' })}
      <span class="error" role="alert">${this.#error && `Cannot download the body: ${this.#error.message}.`}</span>`;
    const size = counted(row.body_bytes, 'byte');
    return h(PayloadBlock, { title: 'Body', payload: row, isBinary: row.binary, size, isCut: row.truncated, controls });
  }
}
