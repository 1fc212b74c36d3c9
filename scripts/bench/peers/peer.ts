export interface PeerSettings {
  readonly gpu: boolean;
  readonly threads: number;
}

/** The folder, beside the worker, that the peers' files are served from. */
export const PEER_FOLDER = "/peers/";

/** The peers are not installed with the project, so each module here states the part of their types that it uses. */
export const importPeer = <T>(file: string): Promise<T> => import(/* @vite-ignore */ PEER_FOLDER + file) as Promise<T>;
