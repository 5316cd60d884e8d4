- id: copyplan
  name: copyplan lint
  description: Check DaCe SDFGs and copyplan graphs for illegal, wrong and slow copies.
  entry: copyplan lint --skip-unrelated
  language: python
  files: '(?i)\.(sdfgz|(sdfg|json)(\.gz)?)$'
