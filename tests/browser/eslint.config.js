// Paths are relative to the repository's root, where scripts/checks/dashboard runs ESLint.

import js from '@eslint/js';
import globals from 'globals';

const markupSinks = ['innerHTML', 'outerHTML', 'insertAdjacentHTML', 'setHTMLUnsafe'];

export default [
  js.configs.recommended,
  { rules: { eqeqeq: 'error', 'no-shadow': 'error', 'no-var': 'error', 'prefer-const': 'error' } },
  {
    files: ['dashboard/*.js'],
    languageOptions: { globals: globals.browser },
    rules: {
      'no-restricted-properties': ['error', ...markupSinks.map((property) => ({ property, message: 'Row text must stay text.' }))],
    },
  },
  { files: ['tests/browser/*.js'], languageOptions: { globals: globals.node } },
];
