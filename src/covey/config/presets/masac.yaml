preset: isac
algo: {name: masac}
