// The view library. A string in a template only ever becomes text or an attribute's value.
// Components are made with `h`, since the type checker cannot look into a template.

import htm from './vendor/htm.mjs';
import { h } from './vendor/preact.mjs';

export { Component, h, render } from './vendor/preact.mjs';

/** @typedef {import('./vendor/preact.mjs').ComponentChildren} Content */

/** @type {(strings: TemplateStringsArray, ...values: unknown[]) => Content} */
export const html = htm.bind(h);
