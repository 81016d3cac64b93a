// The browser's storage may be full or forbidden. What could not be saved then lasts until the page is left.

function shelf(area) {
  const unsaved = new Map();
  return {
    get(name) {
      try {
        return unsaved.has(name) ? unsaved.get(name) : JSON.parse(window[area].getItem(`turnkeeper.${name}`));
      } catch {
        return null;
      }
    },
    /** Stores a value, or removes it if the value is null. */
    set(name, value) {
      unsaved.set(name, value);
      try {
        // Other tabs see every removal and write, so remove the old value only if the new one differs.
        if (window[area].getItem(`turnkeeper.${name}`) !== JSON.stringify(value))
          window[area].removeItem(`turnkeeper.${name}`);
        if (value != null) window[area].setItem(`turnkeeper.${name}`, JSON.stringify(value));
        unsaved.delete(name);
      } catch {
        // The value stays in `unsaved`.
      }
    },
    /** Lists the names of all saved values. */
    names() {
      try {
        return Object.keys(window[area]).flatMap((key) => key.match(/^turnkeeper\.(.*)/)?.[1] ?? []);
      } catch {
        return [];
      }
    },
    clear() {
      for (const name of [...this.names(), ...unsaved.keys()]) this.set(name, null);
    },
    /** Calls `listener` when another tab stores a new value under `name`. */
    watch(name, listener) {
      addEventListener(
        "storage",
        ({ key, newValue }) => key === `turnkeeper.${name}` && newValue && listener(),
      );
    },
  };
}

export const inBrowser = shelf("localStorage");
export const inTab = shelf("sessionStorage");
