export const EMBED_QUERY = "?embed";

/** The page is the small form of a link's report, in someone's frame. It runs nothing. */
export const IS_EMBEDDED = location.search === EMBED_QUERY;
