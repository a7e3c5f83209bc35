// Starts the dashboard.

import { App } from './app.js';
import { h, render } from './html.js';

const root = document.getElementById('app');
if (!root) throw new Error('the page has no #app');
render(h(App, {}), root);
