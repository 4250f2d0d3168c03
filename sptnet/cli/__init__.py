"""The commands of sptnet-cli. Each imports what it needs when it runs, so that --help is quick."""
