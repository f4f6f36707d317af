#!/usr/bin/env bash
# Write the bundled encoder's training set to FOLDER/training.fasta: Greengenes 13_8 (97%),
# without every gene that is 99% identical or more to a gene of the evaluation gold set.
set -euo pipefail
folder=${1:?usage: training-genes.sh FOLDER}
python=${PYTHON:-python3}
gold=/usr/share/microbiomeutil-data/RESOURCES/rRNA16S.gold.fasta

mkdir -p "$folder"
"$python" -m pip download --quiet --no-deps --dest "$folder" qiime-default-reference==0.1.3
tar -xzf "$folder/qiime-default-reference-0.1.3.tar.gz" -C "$folder" --transform 's|.*/||' \
    --wildcards '*/rep_set/97_otus.fasta.gz' '*/97_otu_taxonomy.txt.gz'
gunzip -f "$folder/97_otus.fasta.gz" "$folder/97_otu_taxonomy.txt.gz"
vsearch --usearch_global "$gold" --db "$folder/97_otus.fasta" --id 0.99 --strand plus \
    --maxaccepts 0 --maxrejects 32 --qmask none --dbmask none --quiet \
    --dbmatched "$folder/held-out.fasta" --dbnotmatched "$folder/training.fasta"
