"""Model-written tables from the sources' old names to NCBI's."""

# Greengenes' names of groups that RefSeq lacks or barely has, and NCBI's names for them.
RENAMED_TAXA = {
    "p__AD3": "Candidatus Dormiibacterota",
    "p__Acidobacteria": "Acidobacteriota",
    "p__Armatimonadetes": "Armatimonadota",
    "p__BRC1": "Candidatus Sumerlaeota",
    "p__CD12": "Candidatus Aerophobetes",
    "p__Caldiserica": "Caldisericota",
    "p__Chloroflexi": "Chloroflexota",
    "p__Elusimicrobia": "Elusimicrobiota",
    "p__Fibrobacteres": "Fibrobacterota",
    "p__GN02": "Candidatus Gracilibacteria",
    "p__Gemmatimonadetes": "Gemmatimonadota",
    "p__Hyd24-12": "Candidatus Fermentibacteria",
    "p__Lentisphaerae": "Lentisphaerota",
    "p__NC10": "Candidatus Methylomirabilota",
    "p__NKB19": "Candidatus Hydrogenedentota",
    "p__Nitrospirae": "Nitrospirota",
    "p__OD1": "Candidatus Parcubacteria",
    "p__OP1": "Candidatus Bipolaricaulota",
    "p__OP11": "Candidatus Microgenomates",
    "p__OP3": "Candidatus Omnitrophota",
    "p__OP8": "Candidatus Aminicenantota",
    "p__OP9": "Atribacterota",
    "p__Planctomycetes": "Planctomycetota",
    "p__SAR406": "Candidatus Neomarinimicrobiota",
    "p__SR1": "Candidatus Absconditabacteria",
    "p__Spirochaetes": "Spirochaetota",
    "p__TM6": "Candidatus Dependentiae",
    "p__TM7": "Candidatus Saccharibacteria",
    "p__Tenericutes": "Mycoplasmatota",
    "p__Verrucomicrobia": "Verrucomicrobiota",
    "p__WS3": "Candidatus Latescibacterota",
    "p__WS6": "Candidatus Dojkabacteria",
    "p__WWE1": "Candidatus Cloacimonadota",
    "p__ZB3": "Candidatus Margulisiibacteriota",
    "c__4C0d-2": "Candidatus Melainabacteria",
    "c__Acidobacteria-6": "Vicinamibacteria",
    "c__Dehalococcoidetes": "Dehalococcoidia",
    "c__MCG": "Candidatus Bathyarchaeia",
    "c__Thaumarchaeota": "Nitrososphaeria",
    "c__[Chloracidobacteria]": "Blastocatellia",
    "c__[Micrarchaea]": "Candidatus Micrarchaeota",
    "c__[Spartobacteria]": "Spartobacteria",
    "o__Cenarchaeales": "Nitrososphaeria",
    "o__YS2": "Candidatus Gastranaerophilales",
    "f__ACK-M1": "Candidatus Nanopelagicaceae",
    "f__ANME-2D": "Candidatus Methanoperedenaceae",
    "f__Cenarchaeaceae": "Nitrosopumilaceae",
    "f__Marine group II": "Candidatus Poseidoniales",
    "f__Methanosaetaceae": "Methanotrichaceae",
    "f__S24-7": "Muribaculaceae",
    "f__[Methanomassiliicoccaceae]": "Methanomassiliicoccales",
    "g__Candidatus Methanoregula": "Methanoregula",
    "g__Candidatus Nitrososphaera": "Nitrososphaera",
    "g__Methanosaeta": "Methanothrix",
    "g__vadinCA11": "Methanomethylophilaceae",
}

# Uncultured clades, by their names in Greengenes: a taxon of NCBI's, then any ranks that NCBI
# lacks. RefSeq's distant sequences do not overrule these.
_SAR324 = ("SAR324 cluster",)
_SUP05 = ("Gammaproteobacteria", "SUP05 cluster")
UNCULTURED_CLADES = {
    "c__OM190": ("Planctomycetota", "OM190"),
    "c__SAR202": ("SAR202 cluster",),
    "o__SAR324": _SAR324,
    "f__Marine group III": ("Thermoplasmata", "Marine Group III"),
    "f__NS11-12": ("Sphingobacteriales", "NS11-12 marine group"),
    "f__NS9": ("Flavobacteriales", "NS9 marine group"),
    "f__OCS155": ("Candidatus Actinomarinaceae",),
    "f__OM27": ("Bdellovibrionota", "OM27 clade"),
    "f__SAR324": _SAR324,
    "f__SUP05": _SUP05,
    # Greengenes extends the name of this insect symbiont to the marine clade around it.
    "g__Candidatus Portiera": ("SAR86 cluster",),
    "g__Candidatus Xiphinematobacter": ("Candidatus Xiphinematobacter",),
    "g__DA101": ("Candidatus Udaeobacter",),
}

# The same, by the GenBank clones whose titles name a clade.
CLADE_CLONES = {
    "AB112451": _SUP05,
    "AB112463": _SUP05,
    "AY627368": ("SAR116 cluster",),
    "AY627381": ("SAR116 cluster",),
    "L35461": ("SAR86 cluster",),
    "U70704": ("OM43 clade",),
}

# Names in GenBank's titles that neither their spelling nor their epithet leads to.
RENAMED_SPECIES = {"Methanosaeta concilii": "Methanothrix soehngenii"}
