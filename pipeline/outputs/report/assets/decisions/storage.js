// Lists in the browser's storage, which several tabs can add to at once.

const STORAGE_VERSION = 1;

// Returns the parsed values of all keys that start so, as [rest of the key, value], by key.
function storedUnder(prefix) {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(prefix)).sort();
    return keys.map((key) => [key.slice(prefix.length), parsedOrNull(localStorage.getItem(key))]).filter(([, value]) => value);
  } catch {
    return []; // the browser allows this page no storage
  }
}

function parsedOrNull(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

// A log whose every entry has a key of its own. The storage has no locks, so two tabs that wrote
// to one key would lose each other's entries. An entry has an `id`, and gets a `time` to be ordered by.
class StoredLog {
  #latestTime = 0;

  constructor(prefix) {
    this.prefix = prefix;
  }

  read() {
    const entries = storedUnder(this.prefix).map(([, entry]) => entry).filter((entry) => entry.version === STORAGE_VERSION);
    this.#latestTime = Math.max(this.#latestTime, entries.at(-1)?.time ?? 0);
    return entries;
  }

  // Returns the entry with a time after that of every other, even if the clock has been put back.
  stamped(entry) {
    this.#latestTime = Math.max(Date.now(), this.#latestTime + 1);
    return { ...entry, version: STORAGE_VERSION, time: this.#latestTime };
  }

  // Tells whether the storage took the entry.
  write(entry) {
    try {
      localStorage.setItem(this.#keyOf(entry), JSON.stringify(entry));
      return true;
    } catch {
      return false;
    }
  }

  remove(entry) {
    try {
      localStorage.removeItem(this.#keyOf(entry));
    } catch {
      // Without a storage, it was never there.
    }
  }

  #keyOf({ time, id }) {
    return `${this.prefix}${time}-${id}`;
  }
}
