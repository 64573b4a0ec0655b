algo: {name: isac}
env: {id: spread-continuous}
