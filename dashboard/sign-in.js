// Asks for a token.

import { html } from './html.js';
import { View } from './view.js';

// Anything else could not be sent in a header.
const TOKEN_PATTERN = String.raw`\s*[!-~]+\s*`;

/** @typedef {{wasRefused: boolean, onToken: (token: string) => void}} SignInProps */

/** @extends {View<SignInProps>} */
export class SignIn extends View {
  /** @type {{current: HTMLInputElement | null}} */
  #field = { current: null };

  componentDidMount() {
    this.#field.current?.select();
  }

  /** @param {SignInProps} before */
  componentDidUpdate(before) {
    if (this.props.wasRefused && !before.wasRefused) this.#field.current?.select();
  }

  /** @param {Event} event */
  #submit = (event) => {
    event.preventDefault();
    this.props.onToken(this.#field.current?.value.trim() ?? '');
  };

  render() {
    return html`
      <form id="sign-in" class="card gate" onSubmit=${this.#submit}>
        <h2>Sign in</h2>
        <p>Rows are shown only with a token. It is kept until you close this tab.</p>
        <p>
          Enter your own token, or <code>http.token</code>. If that is not set, run <code>outbox-relay dashboard</code> where
          the relay runs, and open the link that it prints. The link changes when the relay restarts.
        </p>
        <label>
          Token
          <input id="token" ref=${this.#field} type="password" required pattern=${TOKEN_PATTERN}
            title="ASCII characters, without spaces" autocomplete="off" />
        </label>
        <p id="sign-in-error" class="error" role="alert">
          ${this.props.wasRefused && 'The relay did not accept that token.'}
        </p>
        <button class="primary">Sign in</button>
      </form>`;
  }
}
